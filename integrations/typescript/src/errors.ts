import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorDetailSchema } from "./gen/glovebox/v1/error_pb.js";

/** The stable reason of an error from the daemon, such as "SESSION_ENDED". Other errors have none. */
export function errorReason(error: unknown): string | undefined {
  return error instanceof ConnectError ? error.findDetails(ErrorDetailSchema)[0]?.reason : undefined;
}

/** Fetch reports a failure of the network as a TypeError. */
export function fromFetchError(error: unknown): ConnectError {
  return ConnectError.from(error, error instanceof TypeError ? Code.Unavailable : Code.Unknown);
}

export function hasCode(error: unknown, code: Code): error is ConnectError {
  return error instanceof ConnectError && error.code === code;
}

/** Returns a field that the daemon always sets. */
export function required<T>(value: T | undefined, name: string): T {
  if (value === undefined) {
    throw new ConnectError(`the daemon's reply has no ${name}`, Code.Internal);
  }
  return value;
}

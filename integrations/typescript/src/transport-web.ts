import { Code, ConnectError, type Interceptor, type Transport } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { fromFetchError } from "./errors.js";

export function createTransport(baseUrl: string, authorize: Interceptor): Transport {
  return createConnectTransport({
    baseUrl,
    useBinaryFormat: true,
    interceptors: [refuseRequestStreams, reportBreaks, authorize],
  });
}

const refuseRequestStreams: Interceptor = (next) => async (request) => {
  const { methodKind, name } = request.method;
  if (methodKind === "client_streaming" || methodKind === "bidi_streaming") {
    throw new ConnectError(
      `${name} streams its requests, which a browser cannot: upload with a session's writeFile or importArchive, or call it from Node`,
      Code.Unimplemented,
    );
  }
  return next(request);
};

/** Gives a broken connection the code Unavailable, which it has in Node. */
const reportBreaks: Interceptor = (next) => async (request) => {
  try {
    const response = await next(request);
    return response.stream ? { ...response, message: reportStreamBreaks(response.message) } : response;
  } catch (error) {
    throw fromFetchError(error);
  }
};

async function* reportStreamBreaks<T>(messages: AsyncIterable<T>): AsyncGenerator<T> {
  try {
    yield* messages;
  } catch (error) {
    throw fromFetchError(error);
  }
}

import type { DescMessage, MessageInitShape } from "@bufbuild/protobuf";

export interface Abortable {
  /** Ends the call, with the code Canceled. What the call started goes on. */
  signal?: AbortSignal;
}

/** Some fields of a message, as a caller writes them. */
export type Fields<Schema extends DescMessage, Name extends keyof MessageInitShape<Schema>> = Pick<
  MessageInitShape<Schema>,
  Name
>;

/** An id that makes a request safe to repeat. A page on plain HTTP has no crypto.randomUUID. */
export function newId(): string {
  const digits = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0"));
  return `ts-${digits.join("")}`;
}

import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Abortable, type Fields, newId } from "./calls.js";
import { Connection } from "./connection.js";
import { required } from "./errors.js";
import type { Services } from "./services.js";
import { Session } from "./session.js";
import type * as v1 from "./v1.js";

export interface GloveboxOptions {
  /** The address of `glovebox serve --http-listen`, such as "http://127.0.0.1:7074". */
  url: string;
  /** From `glovebox key create`. */
  apiKey: string;
  /** How long a call waits for a daemon that is away. The default is two minutes. */
  reconnectMs?: number;
}

/** A client of one daemon. It holds nothing that needs closing. */
export class Glovebox {
  /** Every method of glovebox.v1. These calls are not retried. */
  readonly rpc: Services;
  readonly #connection: Connection;

  constructor({ url, apiKey, reconnectMs = 120_000 }: GloveboxOptions) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new TypeError(`the url ${JSON.stringify(url)} is not an address like http://127.0.0.1:7074`);
    }
    if (typeof apiKey !== "string" || !/^[!-~]+$/.test(apiKey.trim())) {
      throw new TypeError("the apiKey is missing or malformed: make one with `glovebox key create`");
    }
    this.#connection = new Connection(url, apiKey.trim(), reconnectMs);
    this.rpc = this.#connection.rpc;
  }

  /** Returns once the session's VM takes calls. */
  async createSession(
    spec: MessageInitShape<typeof v1.SessionSpecSchema> = {},
    options: Fields<typeof v1.CreateSessionRequestSchema, "fromSnapshot" | "idempotencyKey"> & Abortable = {},
  ): Promise<Session> {
    const { fromSnapshot, signal } = options;
    const request = { spec, fromSnapshot, idempotencyKey: options.idempotencyKey || newId() };
    const reply = await this.#connection.retry(() => this.rpc.sessions.createSession(request, { signal }), signal);
    return this.session(required(reply.session, "session").id);
  }

  /** A session that exists already. This makes no call. */
  session(id: string): Session {
    return new Session(this.#connection, id);
  }
}

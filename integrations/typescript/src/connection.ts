import {
  create,
  type DescMessage,
  type DescMethodClientStreaming,
  fromJsonString,
  type MessageInitShape,
  type MessageShape,
  toJsonString,
} from "@bufbuild/protobuf";
import { ConnectError } from "@connectrpc/connect";
import { codeFromHttpStatus, errorFromJsonBytes } from "@connectrpc/connect/protocol-connect";
import { createTransport } from "#transport";
import { fromFetchError } from "./errors.js";
import { Backoff } from "./retry.js";
import { createServices, type Services } from "./services.js";

/** A daemon that has never answered more likely has another address than is restarting. */
const firstContactMs = 5_000;

export type Upload = string | Uint8Array | Blob | ReadableStream<Uint8Array>;

/** What a client and its sessions share: the address, the key and the rule for retries. */
export class Connection {
  readonly rpc: Services;
  readonly #url: string;
  readonly #authorization: string;
  readonly #reconnectMs: number;
  #hasAnswered = false;

  constructor(url: string, key: string, reconnectMs: number) {
    this.#url = url.replace(/\/+$/, "");
    this.#authorization = `Bearer ${key}`;
    this.#reconnectMs = reconnectMs;
    this.rpc = createServices(
      createTransport(this.#url, (next) => async (request) => {
        request.header.set("Authorization", this.#authorization);
        const response = await next(request);
        this.#hasAnswered = true;
        return response;
      }),
    );
  }

  backoff(signal: AbortSignal | undefined): Backoff {
    return new Backoff(() => Math.min(this.#reconnectMs, this.#hasAnswered ? Infinity : firstContactMs), signal);
  }

  /** Repeats a call while the daemon is away, so the call must be safe to repeat. */
  async retry<T>(call: () => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    for (const backoff = this.backoff(signal); ; ) {
      try {
        return await call();
      } catch (error) {
        await backoff.after(error);
      }
    }
  }

  /** Calls a method by the PUT form: the first request is in the query, and the body is the data. */
  async upload<Request extends DescMessage, Reply extends DescMessage>(
    method: DescMethodClientStreaming<Request, Reply>,
    first: MessageInitShape<Request>,
    body: Upload,
    signal: AbortSignal | undefined,
  ): Promise<MessageShape<Reply>> {
    const query = new URLSearchParams({ message: toJsonString(method.input, create(method.input, first)) });
    // A request that is malformed fails here, so that it is not taken for a broken connection.
    const request = new Request(`${this.#url}/${method.parent.typeName}/${method.name}?${query}`, {
      method: "PUT",
      headers: { Authorization: this.#authorization, "Content-Type": "application/octet-stream" },
      body,
      duplex: "half",
      // To follow a redirect, Node would keep a copy of the whole body.
      redirect: "error",
    } as RequestInit);
    try {
      const response = await fetch(request, { signal });
      if (!response.ok) {
        const fallback = new ConnectError(`HTTP ${response.status}`, codeFromHttpStatus(response.status));
        throw errorFromJsonBytes(new Uint8Array(await response.arrayBuffer()), response.headers, fallback);
      }
      this.#hasAnswered = true;
      return fromJsonString(method.output, await response.text(), { ignoreUnknownFields: true });
    } catch (error) {
      throw fromFetchError(error);
    }
  }
}

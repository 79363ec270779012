import { Code, ConnectError } from "@connectrpc/connect";
import { concat, toBytes } from "./bytes.js";
import type { Abortable } from "./calls.js";
import type { Connection } from "./connection.js";
import { hasCode, required } from "./errors.js";
import { OutputStream, type ProcessExit, type ProcessOutput } from "./v1.js";

/** The most input in one request. */
const chunkSize = 256 << 10;

/** A process in a session. It outlives this object, and a restart of the daemon. */
export class Process {
  readonly id: string;
  readonly #connection: Connection;
  readonly #name: { sessionId: string; processId: string };
  #exit: ProcessExit | undefined;
  #outputOffset = 0n;
  /** The offset after the writes so far. It stays rejected once one fails, since later input would have a hole. */
  #inputOffset: Promise<bigint>;

  /** @internal */
  constructor(connection: Connection, sessionId: string, id: string, inputOffset: bigint) {
    this.id = id;
    this.#connection = connection;
    this.#name = { sessionId, processId: id };
    this.#inputOffset = Promise.resolve(inputOffset);
  }

  /** Yields the output from an offset until the exit, each byte once. A jump in offsets is output that was dropped. */
  async *output({ offset = 0n, signal }: { offset?: bigint } & Abortable = {}): AsyncGenerator<ProcessOutput, void> {
    const { processes } = this.#connection.rpc;
    for (const backoff = this.#connection.backoff(signal); ; ) {
      try {
        for await (const { event } of processes.attachProcess({ ...this.#name, offset }, { signal })) {
          backoff.reset();
          if (event.case === "exit") {
            this.#exit = event.value;
          } else if (event.case === "output") {
            offset = this.#outputOffset = event.value.offset + BigInt(event.value.data.length);
            yield event.value;
          }
        }
        return;
      } catch (error) {
        await backoff.after(error);
      }
    }
  }

  /** Waits for the exit. It reads past any output that is left, so that the process does not block. */
  async wait({ signal }: Abortable = {}): Promise<ProcessExit> {
    if (!this.#exit) {
      for await (const _ of this.output({ offset: this.#outputOffset, signal }));
    }
    return required(this.#exit, "exit");
  }

  /** Sends input. Writes arrive in the order of their calls, whether or not each is awaited. */
  write(data: string | Uint8Array, { signal }: Abortable = {}): Promise<void> {
    return this.#send(toBytes(data), false, signal);
  }

  /** Ends the input, after the writes so far. */
  closeStdin({ signal }: Abortable = {}): Promise<void> {
    return this.#send(new Uint8Array(), true, signal);
  }

  async resize(size: { rows: number; columns: number }, { signal }: Abortable = {}): Promise<void> {
    const { processes } = this.#connection.rpc;
    await this.#connection.retry(() => processes.resizeTerminal({ ...this.#name, size }, { signal }), signal);
  }

  /** Sends a Linux signal, by default SIGKILL, to the process and its descendants. It is not retried. */
  async kill(number = 9, { signal }: Abortable = {}): Promise<void> {
    await this.#connection.rpc.processes.signalProcess({ ...this.#name, signal: number, tree: true }, { signal });
  }

  async #send(data: Uint8Array, close: boolean, signal: AbortSignal | undefined): Promise<void> {
    const { processes } = this.#connection.rpc;
    this.#inputOffset = this.#inputOffset.then(async (offset) => {
      let sent = 0;
      do {
        const chunk = data.subarray(sent, sent + chunkSize);
        const request = { ...this.#name, data: chunk, offset: offset + BigInt(sent), close };
        await this.#connection.retry(() => processes.writeStdin(request, { signal }), signal);
        sent += chunk.length;
      } while (sent < data.length);
      return offset + BigInt(sent);
    });
    await this.#inputOffset;
  }
}

export interface CommandResult {
  stdout: string;
  stderr: string;
  exit: ProcessExit;
}

/** Gives a process its whole input, and returns its whole output. */
export async function collect(
  process: Process,
  stdin: string | Uint8Array | undefined,
  outer: AbortSignal | undefined,
): Promise<CommandResult> {
  const stop = new AbortController();
  const signal = outer ? AbortSignal.any([outer, stop.signal]) : stop.signal;
  if (stdin !== undefined) {
    Promise.all([process.write(stdin, { signal }), process.closeStdin({ signal })]).catch((error) => {
      // A process may stop reading when it likes. After any other failure it would wait for ever.
      if (!hasCode(error, Code.FailedPrecondition)) {
        stop.abort(error);
      }
    });
  }
  const stdout: Uint8Array[] = [];
  const stderr: Uint8Array[] = [];
  try {
    let expected = 0n;
    for await (const { offset, stream, data } of process.output({ signal })) {
      if (offset !== expected) {
        throw new ConnectError(`${offset - expected} bytes of process ${process.id}'s output were lost`, Code.DataLoss);
      }
      expected += BigInt(data.length);
      (stream === OutputStream.STDERR ? stderr : stdout).push(data);
    }
  } finally {
    stop.abort();
  }
  const text = (parts: Uint8Array[]) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(concat(parts));
  return { stdout: text(stdout), stderr: text(stderr), exit: await process.wait() };
}

import { clone, create, type MessageInitShape } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { concat } from "./bytes.js";
import { type Abortable, type Fields, newId } from "./calls.js";
import type { Connection, Upload } from "./connection.js";
import { errorReason, required } from "./errors.js";
import { type CommandResult, collect, Process } from "./process.js";
import { Run } from "./run.js";
import type { Services } from "./services.js";
import { type Answer, call, declare, type Tools } from "./tools.js";
import * as v1 from "./v1.js";

/** A line for `sh -c`, or a program and its arguments, which no shell reads. */
type Command = string | string[];
type CommandOptions = Fields<typeof v1.ProcessSpecSchema, "env" | "user" | "cwd" | "timeout" | "tag"> & Abortable;
type Pictures = { pictures?: Uint8Array[] };
/** Gets the model's text and a command's output as they come. */
export type Live = { onLive?: (piece: v1.LiveOutput) => void };

/** One session. A method carries on through a restart of the daemon, unless it says that it is not retried. */
export class Session {
  readonly id: string;
  readonly #connection: Connection;
  readonly #rpc: Services;
  #tools = new Map<string, Tools[string]>();

  /** @internal */
  constructor(connection: Connection, id: string) {
    this.id = id;
    this.#connection = connection;
    this.#rpc = connection.rpc;
  }

  async info({ signal }: Abortable = {}): Promise<v1.Session> {
    return required((await this.#repeat(this.#rpc.sessions.getSession, {}, signal)).session, "session");
  }

  /** What the session has used, as the host measures it. */
  async stats({ signal }: Abortable = {}): Promise<v1.SessionStats> {
    return required((await this.#repeat(this.#rpc.sessions.getSessionStats, {}, signal)).stats, "stats");
  }

  /** Destroys the VM and the disk. */
  async kill({ signal }: Abortable = {}): Promise<void> {
    await this.#repeat(this.#rpc.sessions.killSession, {}, signal);
  }

  /** Runs a command to its exit, and returns its output as text. A status other than zero is no error. */
  async run(
    command: Command,
    { stdin, ...options }: CommandOptions & { stdin?: string | Uint8Array } = {},
  ): Promise<CommandResult> {
    return collect(await this.start(command, { ...options, stdin: stdin !== undefined }), stdin, options.signal);
  }

  /** Starts a command, on a terminal if it has that option. */
  async start(
    command: Command,
    options: CommandOptions & Fields<typeof v1.ProcessSpecSchema, "stdin" | "terminal" | "detached"> = {},
  ): Promise<Process> {
    const { signal, ...settings } = options;
    const argv = typeof command === "string" ? ["sh", "-c", command] : command;
    const request = { processId: newId(), spec: { ...settings, argv, stdin: settings.stdin ?? !!settings.terminal } };
    await this.#repeat(this.#rpc.processes.startProcess, request, signal);
    return new Process(this.#connection, this.id, request.processId, 0n);
  }

  /** Finds a process that was started before, as by a page that has since been reloaded. */
  async attach(processId: string, { signal }: Abortable = {}): Promise<Process> {
    const describe = async () => {
      for await (const { event } of this.#rpc.processes.attachProcess({ sessionId: this.id, processId }, { signal })) {
        return event.case === "process" ? event.value : undefined;
      }
      return undefined;
    };
    const { stdinSize } = required(await this.#connection.retry(describe, signal), "process");
    return new Process(this.#connection, this.id, processId, stdinSize);
  }

  async readFile(
    path: string,
    { signal, ...options }: Fields<typeof v1.ReadFileRequestSchema, "user" | "offset" | "limit"> & Abortable = {},
  ): Promise<Uint8Array<ArrayBuffer>> {
    const replies = await this.#gather(this.#rpc.files.readFile, { ...options, path }, signal);
    return concat(replies.map((reply) => reply.data));
  }

  /** Replaces a file, if all of the data arrives. It is not retried when the data is a stream. */
  async writeFile(
    path: string,
    data: Upload,
    { signal, ...options }: Fields<typeof v1.WriteFileRequestSchema, "user" | "mode" | "sync"> & Abortable = {},
  ): Promise<v1.FileInfo> {
    const first = { ...options, sessionId: this.id, path };
    const send = () => this.#connection.upload(v1.FileService.method.writeFile, first, data, signal);
    const reply = await (data instanceof ReadableStream ? send() : this.#connection.retry(send, signal));
    return required(reply.info, "info");
  }

  /** Unpacks a tar into a directory. It is not retried. */
  async importArchive(
    path: string,
    tar: Exclude<Upload, string>,
    options: Fields<typeof v1.ImportArchiveRequestSchema, "user" | "baseline" | "diffOptions"> & Abortable = {},
  ): Promise<v1.ImportArchiveResponse> {
    const { signal, ...settings } = options;
    const first = { ...settings, sessionId: this.id, path };
    return this.#connection.upload(v1.FileService.method.importArchive, first, tar, signal);
  }

  /** Yields a directory as the parts of a tar, which the guest writes: treat it as hostile. It is not retried. */
  async *exportArchive(
    path: string,
    { signal, ...options }: Fields<typeof v1.ExportArchiveRequestSchema, "user" | "exact"> & Abortable = {},
  ): AsyncGenerator<Uint8Array, void> {
    for await (const { data } of this.#rpc.files.exportArchive({ ...options, sessionId: this.id, path }, { signal })) {
      yield data;
    }
  }

  /** The changes to the project directory: a patch for `git apply`, and its files. */
  async diff({ signal, detail }: Fields<typeof v1.DiffSessionRequestSchema, "detail"> & Abortable = {}): Promise<{
    patch: Uint8Array<ArrayBuffer>;
    files: v1.FileDiff[];
    summary: v1.DiffSummary;
  }> {
    const replies = await this.#gather(this.#rpc.sessions.diffSession, { detail }, signal);
    return {
      patch: concat(replies.map((reply) => reply.patch)),
      files: replies.flatMap((reply) => reply.files),
      summary: required(replies.at(-1)?.summary, "summary"),
    };
  }

  /** Yields the journal from an offset, each event once, until the session has ended. */
  async *events(
    options: Fields<typeof v1.FollowEventsRequestSchema, "offset" | "kinds"> & Live & Abortable = {},
  ): AsyncGenerator<v1.Event, void> {
    const { signal, onLive } = options;
    const request = { sessionId: this.id, offset: options.offset, kinds: options.kinds, live: !!onLive };
    for (const backoff = this.#connection.backoff(signal); ; ) {
      try {
        // A quiet session's stream sends nothing, so this call is the sign that the daemon is back.
        await this.#rpc.sessions.getSession({ sessionId: this.id }, { signal });
        backoff.reset();
        for await (const reply of this.#rpc.events.followEvents(request, { signal })) {
          if (reply.live) {
            onLive?.(reply.live);
            continue;
          }
          const event = required(reply.event, "event");
          request.offset = event.offset + 1n;
          yield event;
        }
        return;
      } catch (error) {
        await backoff.after(error);
      }
    }
  }

  /** Gives the session its model and its first message. Following the run answers the calls of `tools`. */
  async startTask(
    prompt: string,
    task: MessageInitShape<typeof v1.TaskSchema>,
    { tools = {}, pictures = [], signal }: { tools?: Tools } & Pictures & Abortable = {},
  ): Promise<Run> {
    const whole = clone(v1.TaskSchema, create(v1.TaskSchema, task));
    whole.tools.push(...declare(tools));
    const request = { prompt, task: whole, pictures: pictures.map((data) => ({ data })), requestId: newId() };
    const reply = await this.#repeat(this.#rpc.agent.startTask, request, signal);
    this.useTools(tools);
    return new Run(this, reply.runId, reply.offset);
  }

  /** Has runs answer the calls of these tools, as for a task that another program started. */
  useTools(tools: Tools): void {
    this.#tools = new Map(Object.entries(tools));
  }

  /** Runs the function of the call that waits, if there is one of each, and gives the model its result. */
  async answerWaitingCall({ signal }: Abortable = {}): Promise<void> {
    if (this.#tools.size === 0) {
      return;
    }
    const waiting = await this.#repeat(this.#rpc.agent.getWaitingCall, {}, signal);
    const tool = this.#tools.get(waiting.call?.tool ?? "");
    if (!waiting.call || !tool) {
      return;
    }
    const place = { callId: waiting.call.id, offset: waiting.offset };
    const send = (answer: Answer) => this.#repeat(this.#rpc.agent.answerCall, { ...answer, ...place }, signal);
    await send(await call(tool, waiting.call))
      .catch((error) => {
        const { code, rawMessage } = ConnectError.from(error);
        if (code !== Code.InvalidArgument && code !== Code.ResourceExhausted) {
          throw error;
        }
        return send({ output: `The tool ran, but its result was refused: ${rawMessage}`, isError: true });
      })
      .catch((error) => {
        if (errorReason(error) !== "WRONG_STATE") {
          throw error;
        }
      });
  }

  /** Adds a follow-up, and returns the run that it started or joined. Between runs it can change the `model`. */
  async sendMessage(
    text: string,
    { model, pictures = [], signal }: Fields<typeof v1.SendMessageRequestSchema, "model"> & Pictures & Abortable = {},
  ): Promise<Run> {
    const request = { text, model, pictures: pictures.map((data) => ({ data })), requestId: newId() };
    const reply = await this.#repeat(this.#rpc.agent.sendMessage, request, signal);
    return new Run(this, reply.runId, reply.offset);
  }

  /** Answers the question of an approvalRequested event. It is not retried. */
  async answerApproval(
    approvalId: string,
    { allow, scope, signal }: { allow: boolean; scope?: v1.ApprovalScope } & Abortable,
  ): Promise<void> {
    await this.#rpc.approvals.answerApproval({ approvalId, allow, scope }, { signal });
  }

  /** Saves the memory, the disk and the conversation. It is not retried. */
  async snapshot({ name, signal }: { name?: string } & Abortable = {}): Promise<v1.Snapshot> {
    const reply = await this.#rpc.snapshots.createSnapshot({ sessionId: this.id, name }, { signal });
    return required(reply.snapshot, "snapshot");
  }

  /** Goes to a snapshot, by its id or name, or to a step. It returns the run that goes on from there, if one does. */
  async rewind(
    target: string | { step: number },
    { signal, ...options }: Fields<typeof v1.RewindSessionRequestSchema, "message" | "hold"> & Abortable = {},
  ): Promise<Run | undefined> {
    const to =
      typeof target === "string"
        ? { case: "snapshot" as const, value: target }
        : { case: "step" as const, value: target.step };
    const reply = await this.#repeat(this.#rpc.snapshots.rewindSession, { ...options, to, requestId: newId() }, signal);
    return reply.runId ? new Run(this, reply.runId, reply.offset) : undefined;
  }

  /** Gives an HTTP server on the guest's loopback a URL. It is not retried. */
  async createLink(
    port: number,
    options: Fields<typeof v1.CreateLinkRequestSchema, "public" | "lifetime" | "hostHeader"> & Abortable = {},
  ): Promise<v1.CreateLinkResponse> {
    const { signal, ...settings } = options;
    return this.#rpc.links.createLink({ ...settings, sessionId: this.id, port }, { signal });
  }

  /** Calls a method for this session, with a request that is safe to repeat. */
  #repeat<Request, Reply>(
    method: (request: Request, options: Abortable) => Promise<Reply>,
    request: NoInfer<Request>,
    signal: AbortSignal | undefined,
  ): Promise<Reply> {
    return this.#connection.retry(() => method({ ...request, sessionId: this.id }, { signal }), signal);
  }

  /** Returns all of a stream. After a break it starts again, so that it never mixes two versions of the data. */
  #gather<Request, Reply>(
    method: (request: Request, options: Abortable) => AsyncIterable<Reply>,
    request: NoInfer<Request>,
    signal: AbortSignal | undefined,
  ): Promise<Reply[]> {
    return this.#connection.retry(async () => {
      const replies: Reply[] = [];
      for await (const reply of method({ ...request, sessionId: this.id }, { signal })) {
        replies.push(reply);
      }
      return replies;
    }, signal);
  }
}

import { Code, ConnectError } from "@connectrpc/connect";
import type { Abortable } from "./calls.js";
import type { Live, Session } from "./session.js";
import type { Event, RunEnded } from "./v1.js";

/** One run of a session's agent. It goes on whether or not it is followed. */
export class Run {
  readonly id: string;
  readonly #session: Session;
  readonly #offset: bigint;
  #end: RunEnded | undefined;

  /** @internal */
  constructor(session: Session, id: string, offset: bigint) {
    this.id = id;
    this.#session = session;
    this.#offset = offset;
  }

  /** Yields the session's events, from the call that gave this run to the run's end. Between two it runs the task's tools. */
  async *events({
    kinds = [],
    onLive,
    signal,
  }: { kinds?: string[] } & Live & Abortable = {}): AsyncGenerator<Event, void> {
    const wantsAgent = kinds.length === 0 || kinds.includes("agent");
    const options = { offset: this.#offset, kinds: wantsAgent ? kinds : [...kinds, "agent"], onLive, signal };
    for await (const event of this.#session.events(options)) {
      const agent = event.kind.case === "agent" ? event.kind.value : undefined;
      const end = agent?.runId === this.id && agent.step.case === "runEnded" ? agent.step.value : undefined;
      this.#end ??= end;
      if (wantsAgent || !agent) {
        yield event;
      }
      if (end) {
        return;
      }
      if (["toolStarted", "runContinued", "userMessage"].includes(agent?.step.case ?? "")) {
        await this.#session.answerWaitingCall({ signal });
      }
    }
  }

  /** Waits for the run's end, which has its reason and the model's answer. */
  async wait({ onLive, signal }: Live & Abortable = {}): Promise<RunEnded> {
    if (!this.#end) {
      for await (const _ of this.events({ kinds: ["agent"], onLive, signal }));
    }
    if (!this.#end) {
      throw new ConnectError(`session ${this.#session.id} ended before run ${this.id}`, Code.FailedPrecondition);
    }
    return this.#end;
  }
}

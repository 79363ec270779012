import { timestampMs } from "@bufbuild/protobuf/wkt";
import {
  type AgentEvent,
  type Approval,
  type ApprovalAnswer,
  type Event,
  LiveKind,
  type LiveOutput,
  type ModelTurn,
  type NetworkEvent,
  NetworkKind,
  type Picture,
  type ProcessExit,
  type RunEnded,
  type Snapshot,
  type ToolCall,
  type ToolResult,
} from "glovebox-client/v1";
import { noteOf } from "./notes";

/** Alike decisions of the gateway, as one line. */
export interface Request {
  key: string;
  /** The latest of them. */
  event: NetworkEvent;
  times: number;
  /** How many have not ended. */
  open: number;
}

export interface Question {
  approval: Approval;
  answer?: ApprovalAnswer;
}

/** What happened while a call or a process ran. */
export interface Activity {
  requests: Map<string, Request>;
  questions: Question[];
}

interface Place {
  /** Of the event that began the row, and so unique. */
  offset: bigint;
  ms: number;
}

export type CallRow = Place &
  Activity & { kind: "call"; call: ToolCall; live: string; result?: ToolResult; endMs?: number };
export type ProcessRow = Place & Activity & { kind: "process"; id: string; argv: string[]; exit?: ProcessExit };
type BackgroundRow = Place & Activity & { kind: "background" };

export type Row =
  | CallRow
  | ProcessRow
  | BackgroundRow
  | (Place & { kind: "message"; text: string; pictures: Picture[] })
  | (Place & { kind: "turn"; turn: ModelTurn })
  | (Place & { kind: "snapshot"; snapshot: Snapshot })
  | (Place & { kind: "end"; end: RunEnded })
  | (Place & { kind: "note"; text: string; detail?: string });

/** The end of a turn or a command that is under way is enough, since the journal will have the whole. */
const maxLive = 16_000;

/** Turns a journal into the rows that a person reads. An event costs the same however many came before it. */
export class Story {
  readonly rows: Row[] = [];
  /** Each distinct denial in the session. */
  readonly denials = new Map<string, Request>();
  /** The turn that the model is writing. */
  writing = { text: "", thinking: "" };
  running = false;
  #lastCall: CallRow | undefined;
  /** The offset after the last event. */
  next = 0n;

  /** By the id of a call or a process. Some models use one again, and then the latest counts. */
  readonly #calls = new Map<string, CallRow | ProcessRow>();
  /** The calls of the last turn that have no row yet. */
  readonly #planned = new Map<string, ToolCall>();
  readonly #questions = new Map<string, Question>();
  readonly #opened = new Map<bigint, Request>();
  /** Newest first: each rewind's offset, and the one that it went back to. */
  readonly #rewinds: { at: bigint; to: bigint }[] = [];
  #decoder = new TextDecoder();

  add(event: Event): void {
    const { kind, offset } = event;
    const place = { offset, ms: event.time ? timestampMs(event.time) : 0 };
    this.next = offset + 1n;
    switch (kind.case) {
      case "agent":
        this.#addStep(kind.value, place);
        break;
      case "network":
      case "networkOpened":
        this.#addRequest(event, kind.value, place);
        break;
      case "approvalRequested": {
        const question = { approval: kind.value };
        this.#questions.set(kind.value.id, question);
        this.#activityOf(event, place).questions.push(question);
        break;
      }
      case "approvalAnswered":
        Object.assign(this.#questions.get(kind.value.approvalId) ?? {}, { answer: kind.value });
        break;
      case "processStarted":
        // A shell call's process is that call.
        if (this.#calls.get(kind.value.processId)?.kind === "call") {
          break;
        }
        this.#begin(kind.value.processId, {
          ...place,
          ...idle(),
          kind: "process",
          id: kind.value.processId,
          argv: kind.value.argv,
        });
        break;
      case "processExited":
        Object.assign(this.#calls.get(kind.value.processId) ?? {}, { exit: kind.value.exit });
        break;
      case "snapshotTaken": {
        // A step is saved while the model thinks, so its event may follow a turn that it does not hold.
        const before = this.rows.findLastIndex((row) => row.kind === "snapshot" || row.offset < kind.value.offset);
        this.rows.splice(before + 1, 0, { ...place, kind: "snapshot", snapshot: kind.value });
        break;
      }
      case "rewound":
        this.#rewinds.unshift({ at: offset, to: kind.value.offset });
        break;
    }
    const note = noteOf(event);
    if (note) {
      this.rows.push({ ...place, kind: "note", ...note });
    }
  }

  addLive({ kind, data, callId, first }: LiveOutput): void {
    if (first) {
      this.#decoder = new TextDecoder();
    }
    const piece = this.#decoder.decode(data, { stream: true });
    const grown = (text: string) => (text + piece).slice(-maxLive);
    const row = this.#calls.get(callId);
    if (kind !== LiveKind.OUTPUT) {
      const part = kind === LiveKind.THINKING ? "thinking" : "text";
      this.writing = first ? { text: "", thinking: "" } : this.writing;
      this.writing[part] = grown(this.writing[part]);
    } else if (row?.kind === "call") {
      row.live = grown(first ? "" : row.live);
    }
  }

  /** Whether a rewind took the row out of the conversation. It stays in the journal. */
  isUndone(row: Row): boolean {
    const offset = row.kind === "snapshot" ? row.snapshot.offset - 1n : row.offset;
    let before = this.next;
    for (const { at, to } of this.#rewinds) {
      if (at < before) {
        if (offset >= at) {
          break;
        }
        before = to;
      }
    }
    return offset >= before;
  }

  /** Whether the run waits for the model, and not for a call. */
  get isModelsTurn(): boolean {
    return this.running && (!this.#lastCall || !!this.#lastCall.result);
  }

  rowOfCall(id: string): Row | undefined {
    return this.#calls.get(id);
  }

  #addStep({ step, checkpoint }: AgentEvent, place: Place): void {
    switch (step.case) {
      case "userMessage":
        this.running = true;
        this.rows.push({ ...place, kind: "message", text: step.value.text, pictures: step.value.pictures });
        break;
      case "modelTurn":
        this.writing = { text: "", thinking: "" };
        this.#planned.clear();
        for (const call of step.value.toolCalls) {
          this.#planned.set(call.id, call);
        }
        if (step.value.text.trim() || step.value.thinking || step.value.refusal) {
          this.rows.push({ ...place, kind: "turn", turn: { ...step.value, providerContent: new Uint8Array() } });
        }
        break;
      case "toolStarted": {
        // A call that waited for an approval has its row already.
        const known = this.#callRow(step.value.id, place);
        const row = known?.kind === "call" && !known.result ? known : this.#beginCall(step.value, place);
        Object.assign(row, { call: step.value, ms: place.ms });
        if (checkpoint?.processId) {
          this.#calls.set(checkpoint.processId, row);
        }
        break;
      }
      case "toolResult": {
        const row = this.#callRow(step.value.callId, place);
        Object.assign(row ?? {}, { result: step.value, endMs: place.ms, live: "" });
        break;
      }
      case "runContinued":
        this.running = true;
        break;
      case "runEnded":
      case "restored":
        this.running = false;
        this.#lastCall = undefined;
        this.writing = { text: "", thinking: "" };
        if (step.case === "runEnded") {
          this.rows.push({ ...place, kind: "end", end: step.value });
        }
        break;
    }
  }

  #begin<R extends CallRow | ProcessRow>(id: string, row: R): R {
    this.#calls.set(id, row);
    this.rows.push(row);
    return row;
  }

  #beginCall(call: ToolCall, place: Place): CallRow {
    this.#planned.delete(call.id);
    this.#lastCall = this.#begin<CallRow>(call.id, { ...place, ...idle(), kind: "call", call, live: "" });
    return this.#lastCall;
  }

  /** A call gets its row with the first event that is about it. */
  #callRow(id: string, place: Place): CallRow | ProcessRow | undefined {
    const planned = this.#planned.get(id);
    return planned ? this.#beginCall(planned, place) : this.#calls.get(id);
  }

  /** An event names every call that was running. It goes under an agent's, or else under the newest process. */
  #activityOf({ callIds }: Event, place: Place): Activity {
    const rows = callIds.map((id) => this.#callRow(id, place)).filter((row) => row !== undefined);
    const last = this.rows.at(-1);
    const found = rows.findLast((row) => row.kind === "call") ?? rows.at(-1);
    if (found || last?.kind === "background") {
      return found ?? (last as BackgroundRow);
    }
    const row: BackgroundRow = { ...place, ...idle(), kind: "background" };
    this.rows.push(row);
    return row;
  }

  #addRequest(event: Event, network: NetworkEvent, place: Place): void {
    const opened = this.#opened.get(network.openedOffset ?? -1n);
    if (opened) {
      this.#opened.delete(network.openedOffset ?? -1n);
      Object.assign(opened, { event: network, open: opened.open - 1 });
      return;
    }
    // A name that resolved is followed by its connection, which says more.
    if (network.allowed && network.kind === NetworkKind.DNS && !network.code) {
      return;
    }
    const request = tally(this.#activityOf(event, place).requests, network);
    if (event.kind.case === "networkOpened") {
      request.open++;
      this.#opened.set(event.offset, request);
    } else if (!network.allowed) {
      tally(this.denials, network);
    }
  }
}

function idle(): Activity {
  return { requests: new Map(), questions: [] };
}

function tally(requests: Map<string, Request>, event: NetworkEvent): Request {
  const key = JSON.stringify([event.allowed, event.host, event.port, event.method, event.path]);
  const request = requests.get(key) ?? { key, event, times: 0, open: 0 };
  requests.set(key, Object.assign(request, { event, times: request.times + 1 }));
  return request;
}

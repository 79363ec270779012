import type { Event } from "glovebox-client/v1";
import { useEffect, useMemo } from "react";
import { glovebox, noticeFailure, rpc, sleep } from "../app/api";
import { isAway, refreshLive } from "../app/queries";
import { Store, tabIsVisible, useStore } from "../app/store";
import { Story } from "./story";

/** A page holds this many events, and this much of their text. It offers the rest as a new page. */
const maxEvents = 500_000;
const maxCharacters = 256 << 20;

/** Events that come closer together than this cause one drawing. */
const gatherMs = 40;

/** The events after which what the page shows beside the timeline is out of date. */
const outdating: Event["kind"]["case"][] = [
  "snapshotTaken",
  "approvalRequested",
  "approvalAnswered",
  "policyChanged",
  "stateChanged",
  "linkCreated",
  "linkDeleted",
];

/** One session's journal, as far as this page has read it. */
export class Journal {
  readonly story = new Story();
  /** Counts the changes, since the story changes in place. */
  readonly version = new Store(0);
  state: "reading" | "following" | "full" = "reading";
  events = 0;
  error: unknown;
  #characters = 0;
  #drawing: number | undefined;

  constructor(
    readonly sessionId: string,
    from: bigint,
  ) {
    this.story.next = from;
  }

  /** Reads on from where it was, until the signal or the session's end. */
  async follow(signal: AbortSignal): Promise<void> {
    this.error = undefined;
    while (!signal.aborted && this.state !== "full") {
      try {
        return await this.#read(signal);
      } catch (error) {
        if (!isAway(error) && !signal.aborted) {
          noticeFailure(error);
          this.error = error;
          this.#changed();
        }
      }
      await sleep(this.error ? 5000 : 1000);
    }
  }

  async #read(signal: AbortSignal): Promise<void> {
    const { sessionId, story } = this;
    // What is stored comes faster in pages than in a stream.
    for (let more = true; more; ) {
      const { events } = await rpc.events.listEvents({ sessionId, offset: story.next, pageSize: 1000 }, { signal });
      this.error = undefined;
      if (!events.every((event) => this.#add(event))) {
        return;
      }
      more = events.length > 0;
    }
    this.state = "following";
    this.#changed();
    const onLive: typeof story.addLive = (piece) => {
      story.addLive(piece);
      this.#changed();
    };
    for await (const event of glovebox.session(sessionId).events({ offset: story.next, onLive, signal })) {
      const wasRunning = story.running;
      if (!this.#add(event)) {
        return;
      }
      if (story.running !== wasRunning || outdating.includes(event.kind.case)) {
        void refreshLive();
      }
    }
  }

  /** Reports whether there is room for more. */
  #add(event: Event): boolean {
    // A reading that was stopped may still deliver what the next one has too.
    if (event.offset >= this.story.next) {
      this.story.add(event);
      this.#characters += weight(event);
      if (++this.events >= maxEvents || this.#characters > maxCharacters) {
        this.state = "full";
      }
      this.#changed();
    }
    return this.state !== "full";
  }

  #changed(): void {
    this.#drawing ??= setTimeout(() => {
      this.#drawing = undefined;
      this.version.set(this.version.get() + 1);
    }, gatherMs);
  }
}

/** Roughly what the page keeps of a message. */
function weight(value: unknown): number {
  if (typeof value === "string" || value instanceof Uint8Array) {
    return value.length;
  }
  return value instanceof Object ? Object.values(value).reduce((sum: number, part) => sum + weight(part), 0) : 0;
}

/** Follows a journal while the tab is visible. A component that shows it subscribes to its version. */
export function useJournal(sessionId: string, from = 0n): Journal {
  const journal = useMemo(() => new Journal(sessionId, from), [sessionId, from]);
  const visible = useStore(tabIsVisible);
  useEffect(() => {
    const stop = new AbortController();
    if (visible) {
      void journal.follow(stop.signal);
    }
    return () => stop.abort();
  }, [journal, visible]);
  return journal;
}

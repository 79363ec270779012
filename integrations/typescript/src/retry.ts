import { Code, ConnectError } from "@connectrpc/connect";
import { hasCode } from "./errors.js";

/** Paces the attempts of one call while the daemon is away. */
export class Backoff {
  readonly #limitMs: () => number;
  readonly #signal: AbortSignal | undefined;
  #awaySince: number | undefined;

  constructor(limitMs: () => number, signal: AbortSignal | undefined) {
    this.#limitMs = limitMs;
    this.#signal = signal;
  }

  /** Starts the time limit again, once the daemon has answered. */
  reset(): void {
    this.#awaySince = undefined;
  }

  /** Returns when it is time for another attempt, or throws if there is to be none. */
  async after(error: unknown): Promise<void> {
    this.#awaySince ??= performance.now();
    const awayMs = performance.now() - this.#awaySince;
    if (!hasCode(error, Code.Unavailable) || awayMs >= this.#limitMs()) {
      throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(20 + awayMs / 4, 1000)));
    if (this.#signal?.aborted) {
      throw ConnectError.from(this.#signal.reason, Code.Canceled);
    }
  }
}

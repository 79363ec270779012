import { useSyncExternalStore } from "react";

/** A value that lives outside of React, and that components can follow. */
export class Store<T> {
  #value: T;
  readonly #listeners = new Set<() => void>();

  constructor(value: T) {
    this.#value = value;
  }

  get = (): T => this.#value;

  set(value: T): void {
    this.#value = value;
    for (const listener of this.#listeners) {
      listener();
    }
  }

  subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };
}

export function useStore<T>(store: Store<T>): T {
  return useSyncExternalStore(store.subscribe, store.get);
}

/** A hidden tab holds no stream: without TLS, all tabs share six connections to the daemon. */
export const tabIsVisible = new Store(!document.hidden);
document.addEventListener("visibilitychange", () => tabIsVisible.set(!document.hidden));

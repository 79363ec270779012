import { noticeFailure, rpc, sleep } from "./api";
import { refreshLive } from "./queries";

/**
 * Keeps the live queries current until the signal. One tab holds the stream and tells
 * the others, so that any number of tabs take one connection.
 */
export function watchSessions(signal: AbortSignal): void {
  const tabs = new BroadcastChannel("glovebox.changes");
  tabs.onmessage = refreshLive;
  signal.addEventListener("abort", () => tabs.close());
  const announce = () => {
    if (!signal.aborted) {
      tabs.postMessage(null);
      void refreshLive();
    }
  };
  const watch = async () => {
    while (!signal.aborted) {
      try {
        for await (const _ of rpc.sessions.watchSessions({}, { signal })) {
          announce();
        }
      } catch (error) {
        noticeFailure(error);
      }
      announce();
      await sleep(1000);
    }
  };
  // A page on plain HTTP beyond loopback has no locks, and is left to poll.
  navigator.locks?.request("glovebox.watch", { signal }, watch).catch(() => {});
}

import { noticeFailure, rpc, sleep } from "./api";
import { live, queries } from "./queries";

/** Changes that come closer together than this cause one reading. */
const gatherMs = 250;

/**
 * Keeps the live queries current until the signal. One tab holds the stream and tells
 * the others, so that any number of tabs take one connection.
 */
export function watchSessions(signal: AbortSignal): void {
  const tabs = new BroadcastChannel("glovebox.changes");
  let due = false;
  const refresh = () => queries.invalidateQueries({ queryKey: [live] });
  const announce = async () => {
    if (due) {
      return;
    }
    due = true;
    await sleep(gatherMs);
    due = false;
    if (!signal.aborted) {
      tabs.postMessage(null);
      await refresh();
    }
  };
  tabs.onmessage = refresh;
  signal.addEventListener("abort", () => tabs.close());

  const watch = async () => {
    while (!signal.aborted) {
      try {
        for await (const _ of rpc.sessions.watchSessions({}, { signal })) {
          void announce();
        }
      } catch (error) {
        noticeFailure(error);
      }
      void announce();
      await sleep(1000);
    }
  };
  // A page on plain HTTP beyond loopback has no locks, and is left to poll.
  navigator.locks?.request("glovebox.watch", { signal }, watch).catch(() => {});
}

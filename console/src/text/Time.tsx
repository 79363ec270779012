import { type Timestamp, timestampDate } from "@bufbuild/protobuf/wkt";
import type { ReactNode } from "react";
import { Store, useStore } from "../app/store";

const now = new Store(Date.now());
setInterval(() => now.set(Date.now()), 5000);

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
export const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const units = [
  [86_400, "day"],
  [3600, "hour"],
  [60, "minute"],
] as const;

function Moment({ date, children }: { date: Date; children: string }): ReactNode {
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {children}
    </time>
  );
}

/** Such as "5 min. ago". */
export function Time({ at }: { at: Timestamp | undefined }): ReactNode {
  useStore(now);
  if (!at) {
    return "–";
  }
  const date = timestampDate(at);
  const seconds = (date.getTime() - Date.now()) / 1000;
  const unit = units.find(([size]) => Math.abs(seconds) >= size);
  const near = seconds > 2 ? "within a minute" : "just now";
  return <Moment date={date}>{unit ? relative.format(Math.round(seconds / unit[0]), unit[1]) : near}</Moment>;
}

export function Clock({ ms }: { ms: number }): ReactNode {
  return <Moment date={new Date(ms)}>{clock.format(ms)}</Moment>;
}

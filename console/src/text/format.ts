import { type Duration, durationMs } from "@bufbuild/protobuf/wkt";
import type { TokenUsage } from "glovebox-client/v1";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function number(value: number | bigint): string {
  return whole.format(value);
}

export function count(value: number | bigint, noun: string): string {
  return `${number(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
}

export function bytes(value: number | bigint): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(value), 1)) / 10), units.length - 1);
  return `${short.format(Number(value) / 1024 ** power)} ${units[power]}`;
}

export function milliseconds(ms: number): string {
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ] as const;
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${whole.format(Math.round((ms / size) * 10) / 10)} ${unit}`;
}

export function duration(value: Duration | undefined): string {
  return milliseconds(value ? durationMs(value) : 0);
}

export function tokenCount(usage: TokenUsage | undefined): bigint {
  return usage ? usage.inputTokens + usage.outputTokens + usage.cacheReadTokens + usage.cacheWriteTokens : 0n;
}

export function tokens(total: bigint): string {
  return total ? compact.format(total) : "–";
}

/** A model that has no price costs zero, which is shown as a dash. */
export function dollars(cost: number | undefined): string {
  return cost ? `$${cost.toFixed(cost < 0.1 ? 4 : 2)}` : "–";
}

/** Such as "1.2K tokens, $0.03", or nothing. */
export function spent(usage: TokenUsage | undefined): string {
  const total = tokenCount(usage);
  return total ? `${tokens(total)} tokens${usage?.costUsd ? `, ${dollars(usage.costUsd)}` : ""}` : "";
}

/** Such as "turn budget". A newer daemon may send a value that this page does not know. */
export function enumName(names: Record<number, string>, value: number): string {
  return (names[value] ?? "unknown").toLowerCase().replaceAll("_", " ");
}

export function shortId(id: string): string {
  return id.slice(0, 8);
}

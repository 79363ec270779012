import { type ReactNode, useMemo } from "react";
import { inertLines } from "../text/inert";
import { useFirst } from "../ui/Table";

interface Hunk {
  oldStart: number;
  newStart: number;
  /** Each begins with its sign, as in a patch. */
  lines: string[];
}

interface Line {
  key: number;
  kind: "added" | "deleted" | "same" | "gap";
  before?: number;
  after?: number;
  text: string;
}

const maxLine = 2000;

function linesOf(hunks: Hunk[]): Line[] {
  const all: Line[] = [];
  for (const { oldStart, newStart, lines } of hunks) {
    let [before, after] = [oldStart, newStart];
    if (all.length > 0) {
      all.push({ key: all.length, kind: "gap", text: "⋯" });
    }
    for (const text of lines) {
      const kind = ({ "+": "added", "-": "deleted", " ": "same" } as const)[text.charAt(0)] ?? "gap";
      all.push({
        key: all.length,
        kind,
        text,
        before: kind === "same" || kind === "deleted" ? before++ : undefined,
        after: kind === "same" || kind === "added" ? after++ : undefined,
      });
    }
  }
  return all;
}

export function Hunks({ hunks, first, numbered }: { hunks: Hunk[]; first: number; numbered: boolean }): ReactNode {
  const [lines, more] = useFirst(
    useMemo(() => linesOf(hunks), [hunks]),
    first,
  );
  return (
    <div className="hunks">
      {lines.map(({ key, kind, before, after, text }) => (
        <div key={key} className={kind}>
          {numbered && <span className="line-number">{before}</span>}
          {numbered && <span className="line-number">{after}</span>}
          <code className="exact">
            {inertLines((kind === "same" ? text.replace(/\r$/, "") : text).slice(0, maxLine))}
            {text.length > maxLine && <em> … the line goes on in the patch</em>}
          </code>
        </div>
      ))}
      {more}
    </div>
  );
}

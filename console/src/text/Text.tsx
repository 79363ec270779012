import { type ReactNode, useState } from "react";
import { count } from "./format";
import { inertLine, inertLines, inertOutput } from "./inert";

/** A line that a guest, a model or a tenant wrote. */
export function Text({ children }: { children: string }): ReactNode {
  return <bdi>{inertLine(children)}</bdi>;
}

/** A name, a host or a path, in the order of its bytes. */
export function Name({ children }: { children: string }): ReactNode {
  return <code className="exact">{inertLine(children)}</code>;
}

/** A command or a file, whole and in the order of its bytes. */
export function Source({ children }: { children: string }): ReactNode {
  return <pre className="block exact">{inertLines(children)}</pre>;
}

const shownLines = 14;
const shownCharacters = 2000;

/** A program's output. Of a long one, the end is shown until a person asks for the rest. */
export function Output({ children, whole = false }: { children: string; whole?: boolean }): ReactNode {
  const [expanded, setExpanded] = useState(whole);
  const text = inertOutput(children).trimEnd();
  const end = text.slice(-shownCharacters).split("\n").slice(-shownLines).join("\n");
  return (
    <div className="output">
      {!whole && end !== text && (
        <button type="button" className="link" aria-expanded={expanded} onClick={() => setExpanded(!expanded)}>
          {expanded ? "Show only the end" : `Show all ${count(text.split("\n").length, "line")}`}
        </button>
      )}
      <pre>{expanded ? text : end}</pre>
    </div>
  );
}

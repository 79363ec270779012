import { Trash2 } from "lucide-react";
import type { ReactNode } from "react";
import { inertLine } from "../text/inert";
import { Name } from "../text/Text";
import { Ask } from "./dialog";

interface Props {
  /** Such as "image". */
  kind: string;
  name: string;
  verb?: string;
  run: () => Promise<unknown>;
  /** What follows from it. */
  children: ReactNode;
}

/** The button that removes a row's thing, after asking. */
export function Delete({ kind, name, verb = "Delete", run, children }: Props): ReactNode {
  const body = (
    <>
      <Name>{name}</Name>
      <p>{children}</p>
    </>
  );
  return (
    <Ask
      className="quiet"
      label={`${verb} ${inertLine(name)}`}
      title={`${verb} this ${kind}?`}
      {...{ verb, body, run }}
      danger
    >
      <Trash2 />
    </Ask>
  );
}

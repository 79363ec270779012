import { useMutation } from "@tanstack/react-query";
import { Check, Copy, X } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Store, useStore } from "../app/store";
import { Failure, Spinner } from "./states";

const lastFailure = new Store<unknown>(undefined);

/** Runs something that has no form of its own to show a failure in. */
export function useAction<T = void>(run: (input: T) => Promise<unknown>): [(input: T) => void, boolean] {
  const { mutate, isPending } = useMutation({
    mutationFn: run,
    onMutate: () => lastFailure.set(undefined),
    onError: (error) => lastFailure.set(error),
  });
  return [(input) => isPending || mutate(input), isPending];
}

interface Props {
  run: () => Promise<unknown>;
  className?: string;
  /** For a button whose content is an icon. */
  label?: string;
  children: ReactNode;
}

/** A button that acts at once. What cannot be undone takes an Ask. */
export function Action({ run, className, label, children }: Props): ReactNode {
  const [start, busy] = useAction(run);
  return (
    <button
      type="button"
      className={className}
      aria-label={label}
      title={label}
      aria-disabled={busy}
      onClick={() => start()}
    >
      {busy && <Spinner />}
      {children}
    </button>
  );
}

export function Failures(): ReactNode {
  const error = useStore(lastFailure);
  return (
    !!error && (
      <div className="toast">
        <Failure error={error}>
          <button type="button" className="quiet" aria-label="Dismiss" onClick={() => lastFailure.set(undefined)}>
            <X />
          </button>
        </Failure>
      </div>
    )
  );
}

export function CopyButton({ text }: { text: string }): ReactNode {
  const [copied, setCopied] = useState("");
  return (
    <Action run={() => navigator.clipboard.writeText(text).then(() => setCopied(text))}>
      {copied === text ? <Check /> : <Copy />} {copied === text ? "Copied" : "Copy"}
    </Action>
  );
}

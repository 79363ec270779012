import { useMutation } from "@tanstack/react-query";
import { cloneElement, type ReactElement, type ReactNode, useId } from "react";
import { Failure, Spinner } from "./states";

/** What a person entered in a form. */
export class Values extends FormData {
  text(name: string): string {
    return String(this.get(name) ?? "").trim();
  }

  /** Reads a number of seconds as a Duration, of which an empty field has none. */
  duration(name: string): { seconds: bigint } | undefined {
    return this.text(name) ? { seconds: BigInt(this.text(name)) } : undefined;
  }
}

export interface FormProps {
  /** Names the button. */
  verb: string;
  run: (values: Values) => Promise<unknown>;
  danger?: boolean;
  /** Goes beside the button. */
  beside?: ReactNode;
  children?: ReactNode;
}

/** A failure is shown in the form, which keeps what was entered. */
export function Form({ verb, run, danger, beside, children }: FormProps): ReactNode {
  // The values may be secret, so they are not kept once the form is gone.
  const { mutate, isPending, error } = useMutation({ mutationFn: run, gcTime: 0 });
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (!isPending) {
          mutate(new Values(event.currentTarget));
        }
      }}
    >
      {children}
      {error && <Failure error={error} />}
      <div className="buttons">
        {beside}
        <button type="submit" className={danger ? "danger" : "primary"} aria-disabled={isPending}>
          {isPending && <Spinner />}
          {verb}
        </button>
      </div>
    </form>
  );
}

interface FieldProps {
  label: string;
  hint?: ReactNode;
  children: ReactElement<{ id?: string; type?: string; "aria-describedby"?: string }>;
}

export function Field({ label, hint, children }: FieldProps): ReactNode {
  const id = useId();
  return (
    <div className={children.props.type === "checkbox" ? "field check" : "field"}>
      <label htmlFor={id}>{label}</label>
      {cloneElement(children, { id, "aria-describedby": hint ? `${id}hint` : undefined })}
      {hint && (
        <div id={`${id}hint`} className="hint">
          {hint}
        </div>
      )}
    </div>
  );
}

/** The options of a select that Values.duration reads. */
export function Lifetimes(): ReactNode {
  const hours = { "1 hour": 1, "8 hours": 8, "1 day": 24, "7 days": 7 * 24, "30 days": 30 * 24 };
  return Object.entries(hours).map(([name, value]) => (
    <option key={name} value={value * 3600}>
      {name}
    </option>
  ));
}

import { type ReactNode, useEffect, useRef } from "react";
import { Store, useStore } from "../app/store";
import { Form, type FormProps } from "./Form";

export interface Question extends Pick<FormProps, "verb" | "run" | "danger"> {
  title: string;
  body: ReactNode;
}

// There is one dialog, outside of the pages: a row of the timeline may be gone before its question is answered.
const current = new Store<Question | undefined>(undefined);

/** Asks first, and closes once the question's run has succeeded. */
export function ask(question: Question): void {
  current.set(question);
}

export function Dialogs(): ReactNode {
  const question = useStore(current);
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    if (question) {
      dialog.current?.showModal();
    }
  }, [question]);
  const close = () => dialog.current?.close();
  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={() => dialog.current?.open || current.set(undefined)}>
      {question && (
        <>
          <h2 id="dialog-title">{question.title}</h2>
          <Form
            verb={question.verb}
            danger={question.danger}
            run={(values) => question.run(values).then(() => current.get() === question && close())}
            beside={
              <button type="button" onClick={close}>
                Cancel
              </button>
            }
          >
            {question.body}
          </Form>
        </>
      )}
    </dialog>
  );
}

/** A button that opens a question. With a label, its content is an icon. */
export function Ask(props: Question & { className?: string; label?: string; children: ReactNode }): ReactNode {
  const { className, label, children, ...question } = props;
  return (
    <button type="button" className={className} aria-label={label} title={label} onClick={() => ask(question)}>
      {children}
    </button>
  );
}

import { type Session, SessionState } from "glovebox-client/v1";
import { Play, SendHorizontal, Square } from "lucide-react";
import { type ReactNode, useState } from "react";
import { glovebox, rpc } from "../app/api";
import { useRights } from "../app/queries";
import { useStore } from "../app/store";
import { readTask, TaskFields } from "../sessions/TaskFields";
import { Action, useAction } from "../ui/Action";
import { Ask } from "../ui/dialog";
import { Spinner } from "../ui/states";
import type { Journal } from "./journal";

/** The box under the timeline. What is typed in it outlasts a reload, and a new sign-in. */
export function Composer({ session, journal }: { session: Session; journal: Journal }): ReactNode {
  useStore(journal.version);
  const draft = `glovebox.draft.${session.id}`;
  const [text, setText] = useState(sessionStorage.getItem(draft) ?? "");
  const type = (next: string) => {
    sessionStorage.setItem(draft, next);
    setText(next);
  };
  const [send, sending] = useAction(async () => {
    if (text.trim()) {
      await glovebox.session(session.id).sendMessage(text);
      type("");
    }
  });
  if (!useRights().use || session.state === SessionState.ENDED) {
    return null;
  }
  if (!session.task) {
    return <StartTask sessionId={session.id} />;
  }
  return (
    <div className="composer">
      <textarea
        aria-label="Follow-up"
        placeholder={journal.story.running ? "Add to the model's next turn" : "Send a follow-up"}
        rows={1}
        value={text}
        readOnly={sending}
        onChange={(event) => type(event.target.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing) {
            event.preventDefault();
            send();
          }
        }}
      />
      {journal.story.running && (
        <Action run={() => rpc.agent.interruptTask({ sessionId: session.id })}>
          <Square /> <span className="wide">Interrupt</span>
        </Action>
      )}
      <button type="button" className="primary" aria-disabled={sending} onClick={() => send()}>
        {sending ? <Spinner /> : <SendHorizontal />} <span className="wide">Send</span>
      </button>
    </div>
  );
}

function StartTask({ sessionId }: { sessionId: string }): ReactNode {
  return (
    <div className="composer">
      <p className="muted">No agent works in this session.</p>
      <Ask
        title="Start a task here"
        verb="Start the task"
        body={<TaskFields />}
        run={async (values) => {
          const { prompt, task } = await readTask(values);
          await glovebox.session(sessionId).startTask(prompt, task);
        }}
      >
        <Play /> Start a task
      </Ask>
    </div>
  );
}

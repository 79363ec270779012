import { type Session, SessionState } from "glovebox-client/v1";
import { Camera, GitFork, Pause, Play, Power, Timer } from "lucide-react";
import type { ReactNode } from "react";
import { glovebox, rpc } from "../app/api";
import { useRights } from "../app/queries";
import { AgentBadge, Labels, StateBadge } from "../sessions/Status";
import { spent } from "../text/format";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { fork } from "../timeline/Snapshot";
import { Action } from "../ui/Action";
import { Ask, ask } from "../ui/dialog";
import { Field, Lifetimes } from "../ui/Form";

export function Summary({ session }: { session: Session }): ReactNode {
  const { state, expireTime, spec, task } = session;
  return (
    <>
      <StateBadge session={session} />
      <AgentBadge session={session} />
      <code>{session.id}</code>
      <Text>{task?.model ?? ""}</Text>
      <span>{spent(task?.usage)}</span>
      {state === SessionState.RUNNING && (
        <span>
          {spec?.pauseWhenExpired ? "pauses" : "ends"} <Time at={expireTime} />
        </span>
      )}
      <Labels session={session} />
    </>
  );
}

export function Controls({ session }: { session: Session }): ReactNode {
  const { use, tenant } = useRights();
  const sessionId = session.id;
  if (!use || session.state === SessionState.ENDED) {
    return null;
  }
  return (
    <>
      {session.state === SessionState.PAUSED || session.state === SessionState.STOPPED ? (
        <Action run={() => rpc.sessions.resumeSession({ sessionId })}>
          <Play /> <span className="wide">Resume</span>
        </Action>
      ) : (
        <Action run={() => rpc.sessions.pauseSession({ sessionId })}>
          <Pause /> <span className="wide">Pause</span>
        </Action>
      )}
      <Ask
        title="Set this session's lifetime"
        verb="Set"
        body={
          <Field label="From now">
            <select name="lifetime">
              <Lifetimes />
            </select>
          </Field>
        }
        run={(values) => rpc.sessions.extendSession({ sessionId, lifetime: values.duration("lifetime") })}
      >
        <Timer /> <span className="wide">Extend</span>
      </Ask>
      <Ask
        title="Take a snapshot"
        verb="Take it"
        body={
          <Field label="Name" hint="With a name it outlives the session, and new tasks can start from it.">
            <input name="name" disabled={!tenant} spellCheck={false} />
          </Field>
        }
        run={(values) => glovebox.session(sessionId).snapshot({ name: values.text("name") })}
      >
        <Camera /> <span className="wide">Snapshot</span>
      </Ask>
      {tenant && (
        <button type="button" onClick={() => ask(fork(sessionId))}>
          <GitFork /> <span className="wide">Fork</span>
        </button>
      )}
      <Ask
        title="End this session?"
        verb="End the session"
        danger
        body={
          <p>
            Its VM, its files and its unnamed snapshots are destroyed. Download the patch first if you want its work.
          </p>
        }
        run={() => rpc.sessions.killSession({ sessionId })}
      >
        <Power /> <span className="wide">End</span>
      </Ask>
    </>
  );
}

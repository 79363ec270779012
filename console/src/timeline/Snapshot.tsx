import { useQuery } from "@tanstack/react-query";
import { type Session, SessionState, type Snapshot } from "glovebox-client/v1";
import { GitFork, History } from "lucide-react";
import type { ReactNode } from "react";
import { navigate } from "wouter/use-browser-location";
import { glovebox, rpc } from "../app/api";
import { snapshotsQuery, useRights } from "../app/queries";
import { sessionPath } from "../app/url";
import { inertLine } from "../text/inert";
import { ask, type Question } from "../ui/dialog";
import { Field } from "../ui/Form";
import { snapshotName } from "./notes";

/** A moment that the session can go back to, for as long as its snapshot is kept. */
export function SnapshotView({ snapshot, session }: { snapshot: Snapshot; session: Session }): ReactNode {
  const { use, tenant } = useRights();
  const kept = useQuery({ ...snapshotsQuery({ sessionId: session.id }), refetchOnMount: false }).data;
  const usable = use && session.state !== SessionState.ENDED && kept?.some(({ id }) => id === snapshot.id);
  const name = inertLine(snapshotName(snapshot));
  return (
    <div className="step">
      <span>{name}</span>
      {usable && (
        <button
          type="button"
          className="quiet"
          aria-label={`Rewind to ${name}`}
          onClick={() => ask(rewind(snapshot, name))}
        >
          <History /> Rewind
        </button>
      )}
      {usable && tenant && (
        <button
          type="button"
          className="quiet"
          aria-label={`Fork at ${name}`}
          onClick={() => ask(fork(session.id, snapshot))}
        >
          <GitFork /> Fork
        </button>
      )}
    </div>
  );
}

const messageField = (
  <Field label="Message for the model" hint="It goes on with this. Without one it waits for a follow-up.">
    <textarea name="message" rows={3} placeholder="Try another way: …" />
  </Field>
);

function rewind({ id, sessionId }: Snapshot, name: string): Question {
  return {
    title: `Rewind to ${name}?`,
    verb: "Rewind",
    danger: true,
    body: (
      <>
        <p>
          Files, processes and the conversation go back. What no snapshot holds is lost, and nothing that left through
          the network is undone.
        </p>
        {messageField}
      </>
    ),
    run: (values) =>
      glovebox.session(sessionId).rewind(id, { message: values.text("message"), hold: !values.text("message") }),
  };
}

/** Forks a session as it is now, or as a snapshot has it. */
export function fork(sessionId: string, snapshot?: Snapshot): Question {
  let made: string | undefined;
  return {
    title: snapshot ? `Fork at ${inertLine(snapshotName(snapshot))}` : "Fork this session",
    verb: "Fork",
    body: (
      <>
        <p>The copy gets a VM of its own, with the same files, processes and conversation. This session goes on.</p>
        {messageField}
      </>
    ),
    run: async (values) => {
      const from = snapshot && { case: "snapshot" as const, value: snapshot.id };
      // If the message is refused, the next try must not make another copy.
      made ??= (await rpc.sessions.forkSession({ sessionId, from, hold: true })).sessions[0]?.id ?? "";
      if (values.text("message")) {
        await glovebox.session(made).sendMessage(values.text("message"));
      }
      navigate(sessionPath(made));
    },
  };
}

import { type Session, SessionState } from "glovebox-client/v1";
import { Pencil } from "lucide-react";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { useRights } from "../app/queries";
import { useStore } from "../app/store";
import { Source } from "../text/Text";
import { Requests } from "../timeline/Activity";
import type { Journal } from "../timeline/journal";
import { Ask } from "../ui/dialog";
import { Field } from "../ui/Form";
import { Section } from "../ui/Page";
import { Empty, Loading } from "../ui/states";
import { useFirst } from "../ui/Table";

export function Policy({ session, journal }: { session: Session; journal: Journal }): ReactNode {
  const { use, approve, tenant } = useRights();
  const present = session.spec?.policy ?? "";
  const hint = approve && tenant ? "Connections that it refuses are closed at once." : "This key can only narrow it.";
  const edit = use && session.state !== SessionState.ENDED && (
    <Ask
      title="Edit the policy"
      verb="Save"
      body={
        <Field label="Policy" hint={hint}>
          <textarea
            name="policy"
            className="code"
            rows={14}
            spellCheck={false}
            defaultValue={present || "version: 1\n"}
          />
        </Field>
      }
      run={(values) =>
        rpc.sessions.updatePolicy({
          sessionId: session.id,
          policy: String(values.get("policy")),
          previousPolicy: present,
        })
      }
    >
      <Pencil /> Edit
    </Ask>
  );
  return (
    <>
      <Section title="Rules" actions={edit}>
        {present ? (
          <Source>{present.replaceAll("\r\n", "\n")}</Source>
        ) : (
          <Empty title="The policy is empty">This session can reach nothing.</Empty>
        )}
      </Section>
      <Section title="Denials">
        <Denials session={session} journal={journal} />
      </Section>
    </>
  );
}

function Denials({ session, journal }: { session: Session; journal: Journal }): ReactNode {
  useStore(journal.version);
  const [requests, more] = useFirst([...journal.story.denials.values()], 20);
  if (journal.state === "reading") {
    return <Loading />;
  }
  return requests.length > 0 ? (
    <div className="card">
      <Requests requests={requests} session={session} />
      {more}
    </div>
  ) : (
    <Empty title="The gateway has denied nothing" />
  );
}

import { useQuery } from "@tanstack/react-query";
import { type Link, type Session, SessionState } from "glovebox-client/v1";
import { Plus } from "lucide-react";
import { type ReactNode, useState } from "react";
import { glovebox, rpc } from "../app/api";
import { live, serverQuery, useRights } from "../app/queries";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { CopyButton } from "../ui/Action";
import { Delete } from "../ui/Delete";
import { Ask } from "../ui/dialog";
import { Field, type Values } from "../ui/Form";
import { Badge, Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const portOf = ({ port }: Link) => (port ? `port ${port}` : "every port");

export function Ports({ session }: { session: Session }): ReactNode {
  const sessionId = session.id;
  const { use, tenant } = useRights();
  // The daemon gives a private link's token once, so only this view has it.
  const [made, setMade] = useState<Record<string, string>>({});
  const hasIngress = useQuery(serverQuery).data?.links;
  const ended = session.state === SessionState.ENDED;
  const links = useQuery({
    queryKey: [live, "links", sessionId],
    queryFn: async ({ signal }) => (ended ? [] : (await rpc.links.listLinks({ sessionId }, { signal })).links),
  });
  const create = async (values: Values) => {
    const options = { public: values.has("public"), hostHeader: values.has("localhost") ? "localhost" : "" };
    const { link, url } = await glovebox.session(sessionId).createLink(Number(values.text("port")), options);
    setMade((earlier) => ({ ...earlier, [link?.id ?? ""]: url }));
  };
  const fields = (
    <>
      <Field label="Port" hint="Of a web server on the guest's loopback.">
        <input name="port" type="number" min={1} max={65535} required />
      </Field>
      <Field label="Public" hint="Anyone who learns its address can open it. A private link lasts an hour.">
        <input name="public" type="checkbox" disabled={!tenant} />
      </Field>
      <Field label="Send localhost as the host" hint="For a server that refuses other names, as Vite does.">
        <input name="localhost" type="checkbox" />
      </Field>
    </>
  );
  const address = (link: Link) => {
    const url = made[link.id] ?? link.url;
    return (
      <>
        {url && (
          <a className="title" href={url} target="_blank" rel="noopener noreferrer">
            {link.url}
          </a>
        )}
        <div className="about">
          <span>{portOf(link)}</span>
          {!link.public && !made[link.id] && <span>It opens only in a browser that has had its token.</span>}
        </div>
      </>
    );
  };
  const buttons = (link: Link) => (
    <>
      {(link.public || made[link.id]) && <CopyButton text={made[link.id] ?? link.url} />}
      {use && (
        <Delete kind="link" name={portOf(link)} run={() => rpc.links.deleteLink({ sessionId, linkId: link.id })}>
          It stops working for everyone who has it.
        </Delete>
      )}
    </>
  );
  if (!hasIngress) {
    return (
      <Empty title="This daemon serves no links">
        Start it with <code>--ingress-listen 127.0.0.1:7075</code> to open a session's web servers.
      </Empty>
    );
  }
  return (
    <Section
      title="Links to ports"
      actions={
        use &&
        !ended && (
          <Ask title="Link to a port" verb="Make the link" body={fields} run={create}>
            <Plus /> New link
          </Ask>
        )
      }
    >
      <Loaded query={links}>
        {(rows) => (
          <Table
            name="Links"
            rows={rows}
            rowKey={({ id }) => id}
            columns={[
              { name: "Address", cell: address },
              {
                name: "Access",
                cell: (link) => (link.public ? <Badge tone="warn">public</Badge> : <Badge>private</Badge>),
              },
              { name: "Made by", cell: ({ creator }) => <Text>{creator}</Text> },
              { name: "Ends", cell: ({ expireTime }) => (expireTime ? <Time at={expireTime} /> : "with the session") },
              { name: "Actions", kind: "buttons", cell: buttons },
            ]}
            empty={<Empty title="No links">A link opens a web server in this session, on an origin of its own.</Empty>}
          />
        )}
      </Loaded>
    </Section>
  );
}

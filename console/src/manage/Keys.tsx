import { useQuery } from "@tanstack/react-query";
import { type CreateKeyResponse, type Key, Scope } from "glovebox-client/v1";
import { Plus } from "lucide-react";
import { type ReactNode, useState } from "react";
import { rpc } from "../app/api";
import { scopes, serverQuery, useRights } from "../app/queries";
import { enumName } from "../text/format";
import { Source, Text } from "../text/Text";
import { Time } from "../text/Time";
import { CopyButton } from "../ui/Action";
import { Delete } from "../ui/Delete";
import { Ask } from "../ui/dialog";
import { Field, Lifetimes, type Values } from "../ui/Form";
import { Badge, Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const abilities: Record<number, string> = {
  [Scope.READ]: "see sessions",
  [Scope.USE]: "also start and use them",
  [Scope.APPROVE]: "also answer approvals and widen policies",
  [Scope.ADMINISTER]: "also manage keys, secrets and images",
};

const fields = (
  <>
    <Field label="Label">
      <input name="label" placeholder="What it is for" />
    </Field>
    <Field label="Scope">
      <select name="scope" defaultValue={Scope.USE}>
        {scopes.map((scope) => (
          <option key={scope} value={scope}>
            {enumName(Scope, scope)}: {abilities[scope]}
          </option>
        ))}
      </select>
    </Field>
    <Field label="Lifetime" hint="It cannot outlast the key that you signed in with.">
      <select name="lifetime">
        <option value="">as long as it can</option>
        <Lifetimes />
      </select>
    </Field>
  </>
);

export function Keys(): ReactNode {
  const keys = useQuery({
    queryKey: ["keys"],
    queryFn: async ({ signal }) => (await rpc.keys.listKeys({}, { signal })).keys,
  });
  const ownId = useQuery(serverQuery).data?.keyId;
  const [made, setMade] = useState<CreateKeyResponse>();
  const create = async (values: Values) => {
    const request = {
      label: values.text("label"),
      scope: Number(values.text("scope")),
      lifetime: values.duration("lifetime"),
    };
    setMade(await rpc.keys.createKey(request));
  };
  const title = ({ id, label }: Key) => (
    <>
      <strong>
        <Text>{label || "unlabelled"}</Text>
      </strong>
      <div className="about">
        <code>{id}</code>
        {id === ownId && <Badge tone="busy">yours</Badge>}
      </div>
    </>
  );
  const revoke = ({ id, label }: Key) => (
    <Delete kind="key" verb="Revoke" name={label || id} run={() => rpc.keys.revokeKey({ id })}>
      Its calls, links and sign-ins end, {id === ownId ? "this one too." : "and its sessions go on."}
    </Delete>
  );
  return (
    <Page
      title="Keys"
      about="For the API, the command line and this console."
      actions={
        useRights().administer && (
          <Ask className="primary" title="New key" verb="Make the key" body={fields} run={create}>
            <Plus /> New key
          </Ask>
        )
      }
    >
      {made && (
        <div className="card question" role="status">
          <strong>Copy the new key now. It is not shown again.</strong>
          <Source>{made.token}</Source>
          <div className="buttons">
            <CopyButton text={made.token} />
            <button type="button" onClick={() => setMade(undefined)}>
              Done
            </button>
          </div>
        </div>
      )}
      <Loaded query={keys}>
        {(rows) => (
          <Table
            name="Keys"
            rows={rows.toReversed()}
            rowKey={({ id }) => id}
            columns={[
              { name: "Key", cell: title },
              { name: "Scope", cell: ({ scope }) => <Badge>{enumName(Scope, scope)}</Badge> },
              { name: "Made", kind: "number", cell: ({ createTime }) => <Time at={createTime} /> },
              {
                name: "Expires",
                kind: "number",
                cell: ({ expireTime }) => (expireTime ? <Time at={expireTime} /> : "never"),
              },
              { name: "Actions", kind: "buttons", cell: revoke },
            ]}
            empty={<Empty title="No keys" />}
          />
        )}
      </Loaded>
    </Page>
  );
}

import { useQuery } from "@tanstack/react-query";
import type { Secret } from "glovebox-client/v1";
import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { secretsQuery, useRights } from "../app/queries";
import { Name } from "../text/Text";
import { Time } from "../text/Time";
import { Delete } from "../ui/Delete";
import { Ask } from "../ui/dialog";
import { Field, type Values } from "../ui/Form";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const valueField = (
  <Field label="Value" hint="It is never shown again, here or anywhere else.">
    <input name="value" type="password" required autoComplete="off" />
  </Field>
);

export function Secrets(): ReactNode {
  const secrets = useQuery(secretsQuery);
  const { administer } = useRights();
  const set = (name: string, values: Values) => rpc.secrets.setSecret({ name, value: values.text("value") });
  const add = async (values: Values) => {
    if (secrets.data?.some(({ name }) => name === values.text("name"))) {
      throw new Error("there is a secret of that name already: replace it from its row");
    }
    await set(values.text("name"), values);
  };
  const fields = (
    <>
      <Field label="Name">
        <input name="name" required spellCheck={false} autoComplete="off" placeholder="model-key" />
      </Field>
      {valueField}
    </>
  );
  const buttons = ({ name }: Secret) => (
    <>
      <Ask
        className="small"
        label={`Replace ${name}`}
        title={`Replace ${name}?`}
        verb="Replace"
        danger
        body={valueField}
        run={(values) => set(name, values)}
      >
        Replace
      </Ask>
      <Delete kind="secret" name={name} run={() => rpc.secrets.deleteSecret({ name })}>
        Tasks and policies that name it stop working, in running sessions too.
      </Delete>
    </>
  );
  return (
    <Page
      title="Secrets"
      about="Model keys and credentials. They stay on the host, and no guest can read them."
      actions={
        administer && (
          <Ask className="primary" title="New secret" verb="Save" body={fields} run={add}>
            <Plus /> New secret
          </Ask>
        )
      }
    >
      <Loaded query={secrets}>
        {(rows) => (
          <Table
            name="Secrets"
            rows={rows}
            rowKey={({ name }) => name}
            columns={[
              { name: "Name", cell: ({ name }) => <Name>{name}</Name> },
              { name: "Version", kind: "number", cell: ({ version }) => String(version) },
              { name: "Set", kind: "number", cell: ({ updateTime }) => <Time at={updateTime} /> },
              administer && { name: "Actions", kind: "buttons", cell: buttons },
            ]}
            empty={<Empty title="No secrets">Add your model's key here, and choose it when you start a task.</Empty>}
          />
        )}
      </Loaded>
    </Page>
  );
}

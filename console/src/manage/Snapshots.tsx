import { useQuery } from "@tanstack/react-query";
import type { Snapshot } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { rpc } from "../app/api";
import { snapshotsQuery, useRights } from "../app/queries";
import { sessionPath, useParameter } from "../app/url";
import { bytes, shortId } from "../text/format";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { Delete } from "../ui/Delete";
import { Field } from "../ui/Form";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { StartFrom } from "./Images";

/** A builder's cache is a snapshot too, from which no session can start. */
export function canStartFrom({ name }: Snapshot): boolean {
  return name !== "" && !name.startsWith("build:");
}

export function Snapshots(): ReactNode {
  const [all, setAll] = useParameter("all");
  const snapshots = useQuery(snapshotsQuery({ named: !all }));
  const { use } = useRights();
  const title = ({ id, name, step }: Snapshot) => (
    <>
      <strong>
        <Text>{name || (step === undefined ? "unnamed" : `step ${step}`)}</Text>
      </strong>
      <div className="about">
        <code>{id}</code>
      </div>
    </>
  );
  const buttons = (snapshot: Snapshot) => (
    <>
      <Delete
        kind="snapshot"
        name={snapshot.name || snapshot.id}
        run={() => rpc.snapshots.deleteSnapshot({ snapshot: snapshot.id })}
      >
        Nothing can go back to it. Sessions that came from it go on.
      </Delete>
      {canStartFrom(snapshot) && <StartFrom kind="snapshot" name={snapshot.name} />}
    </>
  );
  return (
    <Page
      title="Snapshots"
      about="A session's memory, disk and conversation. One with a name outlives its session."
      actions={
        <Field label="Show unnamed ones too">
          <input type="checkbox" checked={!!all} onChange={(event) => setAll(event.target.checked ? "1" : "")} />
        </Field>
      }
    >
      <Loaded query={snapshots}>
        {(rows) => (
          <Table
            name="Snapshots"
            rows={rows.toReversed()}
            rowKey={({ id }) => id}
            columns={[
              { name: "Snapshot", cell: title },
              {
                name: "Session",
                cell: ({ sessionId }) => <Link href={sessionPath(sessionId)}>{shortId(sessionId)}</Link>,
              },
              { name: "Size", kind: "number", cell: ({ sizeBytes }) => bytes(sizeBytes) },
              { name: "Taken", kind: "number", cell: ({ createTime }) => <Time at={createTime} /> },
              use && { name: "Actions", kind: "buttons", cell: buttons },
            ]}
            empty={
              <Empty title="No snapshots">
                Take one from a session's page, and give it a name to start tasks from it.
              </Empty>
            }
          />
        )}
      </Loaded>
    </Page>
  );
}

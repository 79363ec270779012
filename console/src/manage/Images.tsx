import { useQuery } from "@tanstack/react-query";
import type { BuildRecord, Image } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { rpc } from "../app/api";
import { imagesQuery, live, pollMs, useRights } from "../app/queries";
import { withQuery } from "../app/url";
import { bytes } from "../text/format";
import { inertLine } from "../text/inert";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { Delete } from "../ui/Delete";
import { Badge, Page, Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { BuildState, buildTime } from "./Build";

export function StartFrom({ kind, name }: { kind: "image" | "snapshot"; name: string }): ReactNode {
  return (
    <Link
      className="button small"
      href={withQuery("/new", { from: `${kind}:${name}` })}
      aria-label={`New task from ${inertLine(name)}`}
    >
      New task
    </Link>
  );
}

export function Images(): ReactNode {
  const { use, administer } = useRights();
  const images = useQuery({ ...imagesQuery, refetchInterval: pollMs });
  const title = ({ name, digest, source }: Image) => (
    <>
      <strong>
        <Text>{name}</Text>
      </strong>
      <div className="about">
        <code>{digest.slice(0, 19)}</code>
        <Text>{source}</Text>
      </div>
    </>
  );
  const buttons = ({ name, shared }: Image) => (
    <>
      {administer && !shared && (
        <Delete kind="image" name={name} run={() => rpc.images.deleteImage({ name })}>
          No new session can start from it.
        </Delete>
      )}
      <StartFrom kind="image" name={name} />
    </>
  );
  return (
    <Page
      title="Images"
      about={
        <span>
          The read-only roots that sessions boot from. Add one with <code>glovebox image import</code> or{" "}
          <code>glovebox image build</code>.
        </span>
      }
    >
      <Loaded query={images}>
        {(rows) => (
          <Table
            name="Images"
            rows={rows}
            rowKey={({ name, shared }) => `${shared} ${name}`}
            columns={[
              { name: "Image", cell: title },
              { name: "Owner", cell: ({ shared }) => <Badge>{shared ? "shared" : "this tenant"}</Badge> },
              { name: "Size", kind: "number", cell: ({ sizeBytes }) => bytes(sizeBytes) },
              { name: "Added", kind: "number", cell: ({ createTime }) => <Time at={createTime} /> },
              use && { name: "Actions", kind: "buttons", cell: buttons },
            ]}
            empty={
              <Empty title="No images">
                <code>glovebox setup</code> adds the first.
              </Empty>
            }
          />
        )}
      </Loaded>
      {administer && <Builds />}
    </Page>
  );
}

function Builds(): ReactNode {
  const builds = useQuery({
    queryKey: [live, "builds"],
    queryFn: async ({ signal }) => (await rpc.images.listBuilds({}, { signal })).builds,
    refetchInterval: pollMs,
  });
  const title = ({ sessionId, name }: BuildRecord) => (
    <Link className="title" href={`/builds/${sessionId}`}>
      <Text>{name}</Text>
    </Link>
  );
  return (
    <Section title="Builds">
      <Loaded query={builds}>
        {(rows) => (
          <Table
            name="Builds"
            rows={rows}
            rowKey={({ sessionId }) => sessionId}
            columns={[
              { name: "Image", cell: title },
              { name: "State", cell: (build) => <BuildState build={build} /> },
              { name: "Took", kind: "number", cell: buildTime },
              { name: "Started", kind: "number", cell: ({ startTime }) => <Time at={startTime} /> },
            ]}
            empty={<Empty title="No builds">The latest 50 are kept here, with their logs.</Empty>}
          />
        )}
      </Loaded>
    </Section>
  );
}

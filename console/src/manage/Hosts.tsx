import { useQuery } from "@tanstack/react-query";
import { type Host, HostState } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { live, pollMs } from "../app/queries";
import { bytes, enumName, number } from "../text/format";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { Badge, Page, type Tone } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const tones: Partial<Record<HostState, Tone>> = {
  [HostState.READY]: "good",
  [HostState.AWAY]: "busy",
  [HostState.FENCED]: "warn",
  [HostState.LOST]: "bad",
};

const title = ({ name, address, version, vmm }: Host): ReactNode => (
  <>
    <strong>
      <Text>{name}</Text>
    </strong>
    <div className="about">
      <Text>{address}</Text>
      <Text>{`${version} on ${vmm}`}</Text>
    </div>
  </>
);

const state = ({ state, cordonedBy }: Host): ReactNode => (
  <>
    <Badge tone={tones[state]}>{enumName(HostState, state)}</Badge>{" "}
    {cordonedBy && (
      <Badge tone="warn">
        <Text>{`cordoned by ${cordonedBy}`}</Text>
      </Badge>
    )}
  </>
);

const share =
  (field: "vcpus" | "memoryBytes" | "diskBytes", format: (value: number | bigint) => string) =>
  ({ reserved, limit }: Host): string =>
    `${format(reserved?.[field] ?? 0)} of ${format(limit?.[field] ?? 0)}`;

export function Hosts(): ReactNode {
  const hosts = useQuery({
    queryKey: [live, "hosts"],
    queryFn: async ({ signal }) => (await rpc.hosts.listHosts({}, { signal })).hosts,
    refetchInterval: pollMs,
  });
  return (
    <Page
      title="Hosts"
      about={
        <span>
          The machines that run this fleet's sessions. The operator empties one with <code>glovebox host drain</code>.
        </span>
      }
    >
      <Loaded query={hosts}>
        {(rows) => (
          <Table
            name="Hosts"
            rows={rows}
            rowKey={({ id }) => id}
            columns={[
              { name: "Host", cell: title },
              { name: "State", cell: state },
              { name: "Sessions", kind: "number", cell: ({ sessions }) => number(sessions) },
              { name: "vCPUs", kind: "number", cell: share("vcpus", number) },
              { name: "Memory", kind: "number", cell: share("memoryBytes", bytes) },
              { name: "Disks", kind: "number", cell: share("diskBytes", bytes) },
              { name: "Seen", kind: "number", cell: ({ seenTime }) => <Time at={seenTime} /> },
            ]}
            empty={
              <Empty title="No hosts">
                <code>glovebox serve --role host</code> adds the first.
              </Empty>
            }
          />
        )}
      </Loaded>
    </Page>
  );
}

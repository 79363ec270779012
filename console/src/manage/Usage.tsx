import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { useQuery } from "@tanstack/react-query";
import type { Usage as Held, SessionTokenUsage } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { allPages, rpc } from "../app/api";
import { live, pollMs } from "../app/queries";
import { bytes, dollars, number, tokenCount, tokens } from "../text/format";
import { Text } from "../text/Text";
import { Page, Section } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const measures: [Exclude<keyof Held, `$${string}`>, string][] = [
  ["sessions", "Sessions"],
  ["vcpus", "vCPUs"],
  ["memoryBytes", "Memory"],
  ["diskBytes", "Disks"],
  ["tokens", "Model tokens"],
  ["snapshotBytes", "Snapshots"],
  ["imageBytes", "Images"],
  ["journalBytes", "Journals"],
  ["pausedMemoryBytes", "Paused memory"],
  ["baselineBytes", "Baselines"],
  ["templateBytes", "Templates"],
  ["openStreams", "Open streams"],
];
const days = 30;

export function Usage(): ReactNode {
  const held = useQuery({
    queryKey: [live, "usage"],
    queryFn: ({ signal }) => rpc.server.getUsage({}, { signal }),
    refetchInterval: pollMs,
  });
  return (
    <Page title="Usage" about="What this tenant holds now, against the quota that the operator set.">
      <Loaded query={held}>
        {({ usage, quota }) => (
          <dl className="meters">
            {measures.map(([field, name]) => (
              <Meter
                key={field}
                name={name}
                used={Number(usage?.[field] ?? 0)}
                limit={Number(quota?.[field] ?? 0)}
                format={field.endsWith("Bytes") ? bytes : number}
              />
            ))}
          </dl>
        )}
      </Loaded>
      <Models />
    </Page>
  );
}

function Meter(props: { name: string; used: number; limit: number; format: (value: number) => string }): ReactNode {
  const { name, used, limit, format } = props;
  return (
    <div className="card padded">
      <dt>{name}</dt>
      <dd>
        <strong>{format(used)}</strong> <span className="muted">{limit ? `of ${format(limit)}` : "with no limit"}</span>
        {limit > 0 && (
          <progress aria-label={name} value={used} max={limit} data-high={used >= limit * 0.9 || undefined} />
        )}
      </dd>
    </div>
  );
}

function Models(): ReactNode {
  const byModel = useQuery({
    queryKey: ["tokens"],
    queryFn: async ({ signal }) => {
      const period = { startTime: timestampFromMs(Date.now() - days * 86_400_000), pageSize: 1000 };
      const pages = await allPages((pageToken) => rpc.server.listTokenUsage({ ...period, pageToken }, { signal }));
      return [
        ...Map.groupBy(
          pages.flatMap((page) => page.usage),
          ({ model }) => model,
        ),
      ];
    },
  });
  const total = (rows: SessionTokenUsage[]) => rows.reduce((sum, row) => sum + tokenCount(row.tokens), 0n);
  const cost = (rows: SessionTokenUsage[]) => rows.reduce((sum, row) => sum + (row.tokens?.costUsd ?? 0), 0);
  return (
    <Section title={`Models, in the last ${days} days`}>
      <Loaded query={byModel}>
        {(rows) => (
          <Table
            name="Models"
            rows={rows}
            rowKey={([model]) => model}
            columns={[
              { name: "Model", cell: ([model]) => <Text>{model}</Text> },
              { name: "Sessions", kind: "number", cell: ([, sessions]) => number(sessions.length) },
              { name: "Tokens", kind: "number", cell: ([, sessions]) => tokens(total(sessions)) },
              { name: "Cost", kind: "number", cell: ([, sessions]) => dollars(cost(sessions)) },
            ]}
            empty={<Empty title="No tokens were spent" />}
          />
        )}
      </Loaded>
    </Section>
  );
}

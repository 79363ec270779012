import { durationMs, timestampMs } from "@bufbuild/protobuf/wkt";
import { useQuery } from "@tanstack/react-query";
import { type Session, SessionState, type SessionStats } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { bytes, count, duration } from "../text/format";
import { Text } from "../text/Text";
import { Loaded } from "../ui/states";
import { Plot } from "./Plot";

const sampleMs = 2000;
const keptMs = 3_600_000;

const timeOf = ({ time }: SessionStats) => (time ? timestampMs(time) : 0);

/** The daemon keeps a sample for each minute. While this view is open it adds its own between them. */
export function Resources({ session }: { session: Session }): ReactNode {
  const queryKey = ["stats", session.id];
  const query = useQuery({
    queryKey,
    queryFn: async ({ client, signal }) => {
      const { stats, earlier } = await rpc.sessions.getSessionStats({ sessionId: session.id }, { signal });
      const known = client.getQueryData<SessionStats[]>(queryKey) ?? [];
      const all = [...earlier, ...known, ...(stats ? [stats] : [])].sort((a, b) => timeOf(a) - timeOf(b));
      const [last = 0, times] = [stats && timeOf(stats), all.map(timeOf)];
      // Two samples that are close together would give a rate that is mostly noise.
      return all.filter(
        (sample, i) => timeOf(sample) > last - keptMs && (times[i + 1] ?? Infinity) - timeOf(sample) > 500,
      );
    },
    structuralSharing: false,
    refetchInterval: session.state !== SessionState.ENDED && sampleMs,
  });
  return <Loaded query={query}>{(samples) => <Plots session={session} samples={samples} />}</Loaded>;
}

function Plots({ session: { spec, vmm }, samples }: { session: Session; samples: SessionStats[] }): ReactNode {
  const times = samples.map((sample) => timeOf(sample) / 1000);
  const perSecond = (total: (sample: SessionStats) => number) =>
    samples.map((sample, i) => {
      const before = samples[i - 1];
      return before ? (Math.max(total(sample) - total(before), 0) * 1000) / (timeOf(sample) - timeOf(before)) : null;
    });
  const now = samples.at(-1);
  const facts = {
    Image: spec?.image ?? "",
    Machine: `${vmm}, ${count(spec?.vcpus ?? 0, "vCPU")}, ${bytes(spec?.memoryBytes ?? 0)}`,
    Disk: `${bytes(now?.diskBytes ?? 0)} of ${bytes(spec?.diskBytes ?? 0)}`,
    "VM time": duration(now?.vmTime),
    "CPU time": duration(now?.cpuTime),
    Traffic: `${bytes(now?.sentBytes ?? 0)} sent, ${bytes(now?.receivedBytes ?? 0)} received`,
  };
  return (
    <>
      <dl className="card padded facts">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              <Text>{value}</Text>
            </dd>
          </div>
        ))}
      </dl>
      <div className="plots">
        <Plot
          title="CPU"
          times={times}
          series={{ "of one core": perSecond(({ cpuTime }) => (cpuTime ? durationMs(cpuTime) / 10 : 0)) }}
          format={percent}
          least={100}
        />
        <Plot
          title="Memory"
          times={times}
          series={{ "on the host": samples.map(({ memoryBytes }) => Number(memoryBytes)) }}
          format={bytes}
          least={Number(spec?.memoryBytes ?? 0)}
        />
        <Plot
          title="Network"
          times={times}
          series={{
            received: perSecond(({ receivedBytes }) => Number(receivedBytes)),
            sent: perSecond(({ sentBytes }) => Number(sentBytes)),
          }}
          format={rate}
          least={1024}
        />
      </div>
    </>
  );
}

const percent = (value: number) => `${Math.round(value)}%`;
const rate = (value: number) => `${bytes(Math.round(value))}/s`;

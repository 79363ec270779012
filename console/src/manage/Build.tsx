import { timestampMs } from "@bufbuild/protobuf/wkt";
import { useQuery } from "@tanstack/react-query";
import type { BuildRecord } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { rpc } from "../app/api";
import { sessionPath } from "../app/url";
import { milliseconds } from "../text/format";
import { Output } from "../text/Text";
import { Time } from "../text/Time";
import { Badge, Page } from "../ui/Page";
import { Empty, Failure, Loaded } from "../ui/states";

export function BuildState({ build }: { build: BuildRecord }): ReactNode {
  if (!build.endTime) {
    return <Badge tone="busy">building</Badge>;
  }
  return build.failure ? <Badge tone="bad">failed</Badge> : <Badge tone="good">built</Badge>;
}

export function buildTime({ startTime, endTime }: BuildRecord): string {
  const took = startTime && endTime ? timestampMs(endTime) - timestampMs(startTime) : 0;
  return took ? milliseconds(took) : "–";
}

export function Build({ id }: { id: string }): ReactNode {
  const query = useQuery({
    queryKey: ["build", id],
    queryFn: ({ signal }) => rpc.images.getBuild({ sessionId: id }, { signal }),
    refetchInterval: ({ state }) => !state.data?.build?.endTime && 2000,
  });
  const build = query.data?.build;
  const about = build && (
    <>
      <BuildState build={build} />
      <span>
        started <Time at={build.startTime} />
      </span>
      <code>{build.imageDigest.slice(0, 19)}</code>
      <Link href={sessionPath(id)}>The builder's requests</Link>
    </>
  );
  return (
    <Page title={build ? `Build of ${build.name}` : "Build"} about={about}>
      {build?.failure && <Failure error={new Error(build.failure)} />}
      <Loaded query={query}>
        {({ log }) =>
          log.length > 0 ? (
            <div className="card">
              <Output whole>{new TextDecoder().decode(log)}</Output>
            </div>
          ) : (
            <Empty title="The builder has written nothing yet" />
          )
        }
      </Loaded>
    </Page>
  );
}

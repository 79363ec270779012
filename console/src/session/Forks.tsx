import { useQuery } from "@tanstack/react-query";
import { Code } from "glovebox-client";
import type { Session } from "glovebox-client/v1";
import { Columns2 } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { allPages, hasCode, rpc } from "../app/api";
import { live, pollMs } from "../app/queries";
import { AgentBadge, everyState, Labels, SessionLink, StateBadge } from "../sessions/Status";
import { shortId, spent } from "../text/format";
import { Time } from "../text/Time";
import { Empty, Loaded } from "../ui/states";

/** Generations are read until the tree has this many sessions. */
const maxTree = 1000;

/** Returns the oldest ancestor whose record is kept, and then its descendants. */
async function readFamily(sessionId: string, signal: AbortSignal): Promise<Session[]> {
  const get = async (sessionId: string) =>
    (await rpc.sessions.getSession({ sessionId, withTask: true }, { signal })).session;
  let root = await get(sessionId);
  while (root?.parentId) {
    const parent = await get(root.parentId).catch((error) =>
      hasCode(error, Code.NotFound) ? undefined : Promise.reject(error),
    );
    if (!parent) {
      break;
    }
    root = parent;
  }
  const family = root ? [root] : [];
  for (let generation = family; generation.length > 0 && family.length < maxTree; family.push(...generation)) {
    const filter = { parentIds: generation.map(({ id }) => id), states: everyState, withTasks: true };
    const pages = await allPages((pageToken) => rpc.sessions.listSessions({ ...filter, pageToken }, { signal }));
    generation = pages.flatMap((page) => page.sessions);
  }
  return family;
}

export function Forks({ session }: { session: Session }): ReactNode {
  const family = useQuery({
    queryKey: [live, "family", session.id],
    queryFn: ({ signal }) => readFamily(session.id, signal),
    refetchInterval: pollMs,
  });
  return (
    <Loaded query={family}>
      {(all) =>
        all.length > 1 ? (
          <Branches
            sessions={all.slice(0, 1)}
            byParent={Map.groupBy(all, ({ parentId }) => parentId)}
            current={session.id}
          />
        ) : (
          <Empty title="No forks">
            Fork this session, now or at a step of its timeline, to try another way and compare the two.
          </Empty>
        )
      }
    </Loaded>
  );
}

function Branches(props: { sessions: Session[]; byParent: Map<string, Session[]>; current: string }): ReactNode {
  const { sessions, byParent, current } = props;
  return (
    <ul className="tree">
      {sessions.map((session) => (
        <li key={session.id}>
          <div className="card padded toolbar" aria-current={session.id === current || undefined}>
            <div>
              <SessionLink session={session} />
              <div className="about">
                <StateBadge session={session} />
                <AgentBadge session={session} />
                <code>{shortId(session.id)}</code>
                <Time at={session.createTime} />
                <span>{spent(session.task?.usage)}</span>
                <Labels session={session} />
              </div>
            </div>
            {session.id === current ? (
              <span className="muted">this session</span>
            ) : (
              <Link
                className="button"
                href={`/compare/${current}/${session.id}`}
                aria-label={`Compare with ${shortId(session.id)}`}
              >
                <Columns2 /> Compare
              </Link>
            )}
          </div>
          {byParent.has(session.id) && <Branches {...props} sessions={byParent.get(session.id) ?? []} />}
        </li>
      ))}
    </ul>
  );
}

import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { keepPreviousData, useInfiniteQuery } from "@tanstack/react-query";
import { type Session, SessionState } from "glovebox-client/v1";
import { Plus } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { rpc } from "../app/api";
import { live, pollMs, useRights } from "../app/queries";
import { useParameter } from "../app/url";
import { dollars, enumName, shortId, tokenCount, tokens } from "../text/format";
import { Text } from "../text/Text";
import { Time } from "../text/Time";
import { Page } from "../ui/Page";
import { Empty, Loaded, Spinner } from "../ui/states";
import { type Column, Table } from "../ui/Table";
import { AgentBadge, everyState, Labels, SessionLink, StateBadge } from "./Status";

const stateFilters: Record<string, SessionState[]> = {
  live: everyState.filter((state) => state !== SessionState.ENDED),
  ...Object.fromEntries(everyState.map((state) => [enumName(SessionState, state), [state]])),
};
const periodHours: Record<string, number> = { hour: 1, day: 24, week: 7 * 24 };

const columns: Column<Session>[] = [
  {
    name: "Task",
    cell: (session) => (
      <>
        <SessionLink session={session} />
        <div className="about">
          <code>{shortId(session.id)}</code>
          <Text>{session.task?.model || session.spec?.image.slice(0, 40) || ""}</Text>
          {session.parentId && <span>fork of {shortId(session.parentId)}</span>}
          <Labels session={session} />
        </div>
      </>
    ),
  },
  {
    name: "State",
    cell: (session) => (
      <>
        <StateBadge session={session} /> <AgentBadge session={session} />
      </>
    ),
  },
  { name: "Tokens", kind: "number", cell: ({ task }) => tokens(tokenCount(task?.usage)) },
  { name: "Cost", kind: "number", cell: ({ task }) => dollars(task?.usage?.costUsd) },
  { name: "Created", kind: "number", cell: ({ createTime }) => <Time at={createTime} /> },
];

export function SessionList(): ReactNode {
  const [search, setSearch] = useParameter("search");
  const [state, setState] = useParameter("state");
  const [period, setPeriod] = useParameter("period");
  const list = useInfiniteQuery({
    queryKey: [live, "sessions", search, state, period],
    queryFn: ({ pageParam: pageToken, signal }) => {
      const hours = periodHours[period];
      const since = hours ? timestampFromMs(Date.now() - hours * 3_600_000) : undefined;
      const filter = { search, since, states: stateFilters[state] ?? everyState };
      return rpc.sessions.listSessions({ ...filter, pageToken, newestFirst: true, withTasks: true }, { signal });
    },
    initialPageParam: "",
    getNextPageParam: (page) => page.nextPageToken || undefined,
    placeholderData: keepPreviousData,
    refetchInterval: pollMs,
  });
  const { use } = useRights();
  const empty =
    search || state || period ? (
      <Empty title={list.hasNextPage ? "No recent session matches" : "No session matches"}>
        <Link href="/">Clear the filters</Link>
      </Empty>
    ) : (
      <Empty title="No sessions yet">
        Each task gets a microVM of its own. Sessions from the command line and the API appear here too.
      </Empty>
    );
  return (
    <Page
      title="Sessions"
      actions={
        use && (
          <Link className="button primary" href="/new">
            <Plus /> New task
          </Link>
        )
      }
    >
      <search className="toolbar">
        <input
          type="search"
          aria-label="Search sessions"
          placeholder="Search tasks, models, labels and ids"
          maxLength={64}
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
        <select aria-label="State" value={state} onChange={(event) => setState(event.target.value)}>
          <option value="">any state</option>
          {Object.keys(stateFilters).map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <select aria-label="Created" value={period} onChange={(event) => setPeriod(event.target.value)}>
          <option value="">any time</option>
          {Object.keys(periodHours).map((name) => (
            <option key={name} value={name}>
              the last {name}
            </option>
          ))}
        </select>
      </search>
      <Loaded query={list}>
        {({ pages }) => (
          <Table
            name="Sessions"
            rows={pages.flatMap((page) => page.sessions)}
            rowKey={({ id }) => id}
            {...{ columns, empty }}
          />
        )}
      </Loaded>
      {list.hasNextPage && (
        <button type="button" className="more" onClick={() => list.fetchNextPage()}>
          {list.isFetchingNextPage && <Spinner />} Look at older sessions
        </button>
      )}
    </Page>
  );
}

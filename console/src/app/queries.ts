import { MutationCache, QueryCache, QueryClient, queryOptions, useQuery } from "@tanstack/react-query";
import { Code } from "glovebox-client";
import { Scope, type Snapshot } from "glovebox-client/v1";
import { allPages, hasCode, noticeFailure, rpc, sleep } from "./api";

/** The first part of the key of each query that a change of any session or approval may outdate. */
export const live = "live";
/** The same for a query that reads a guest, which costs too much to repeat after every action. */
export const guest = "guest";

/** How often figures that no event announces are read again. */
export const pollMs = 5000;

export const isAway = (error: unknown): boolean => hasCode(error, Code.Unavailable);
/** An interval for a query, which is short while the daemon is away. */
const every =
  (ms: number | false) =>
  ({ state }: { state: { error: Error | null } }) =>
    isAway(state.error) ? 1000 : ms;

export const queries: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: noticeFailure }),
  mutationCache: new MutationCache({
    onError: noticeFailure,
    onSettled: () => void queries.invalidateQueries({ predicate: ({ queryKey }) => queryKey[0] !== guest }),
  }),
  defaultOptions: {
    // A daemon on loopback answers a browser that is offline.
    queries: { networkMode: "always", retry: false, refetchInterval: every(false) },
    mutations: { networkMode: "always" },
  },
});

export const guestOptions = { refetchOnWindowFocus: false, gcTime: 0 };

let refreshing = false;
let outdated = false;

/** Reads the live queries again. However fast the changes come, it rests between two readings. */
export async function refreshLive(): Promise<void> {
  outdated = true;
  while (outdated && !refreshing) {
    [refreshing, outdated] = [true, false];
    const start = performance.now();
    await queries.invalidateQueries({ queryKey: [live] });
    await sleep(200 + 3 * Math.min(performance.now() - start, 1000));
    refreshing = false;
  }
}

export const serverQuery = queryOptions({
  queryKey: ["server"],
  queryFn: ({ signal }) => rpc.server.getServer({}, { signal }),
  staleTime: 60_000,
});

export const approvalsQuery = queryOptions({
  queryKey: [live, "approvals"],
  queryFn: async ({ signal }) => (await rpc.approvals.listApprovals({}, { signal })).approvals,
  refetchInterval: every(pollMs),
  refetchIntervalInBackground: true,
});

export const sessionQuery = (sessionId: string) =>
  queryOptions({
    queryKey: [live, "session", sessionId],
    queryFn: async ({ signal }) => (await rpc.sessions.getSession({ sessionId, withTask: true }, { signal })).session,
    refetchInterval: pollMs,
  });

export const imagesQuery = queryOptions({
  queryKey: ["images"],
  queryFn: async ({ signal }) => (await rpc.images.listImages({}, { signal })).images,
});

export const secretsQuery = queryOptions({
  queryKey: ["secrets"],
  queryFn: async ({ signal }) => (await rpc.secrets.listSecrets({}, { signal })).secrets,
});

export const snapshotsQuery = (filter: { sessionId?: string; named?: boolean }) =>
  queryOptions({
    queryKey: [live, "snapshots", filter],
    queryFn: async ({ signal }): Promise<Snapshot[]> => {
      const read = (pageToken: string) =>
        rpc.snapshots.listSnapshots({ ...filter, pageToken, pageSize: 1000 }, { signal });
      return (await allPages(read)).flatMap((page) => page.snapshots);
    },
  });

export const scopes = [Scope.READ, Scope.USE, Scope.APPROVE, Scope.ADMINISTER];

export interface Rights {
  use: boolean;
  approve: boolean;
  administer: boolean;
  /** The key is for the whole tenant, and not for one session. */
  tenant: boolean;
}

/** These only choose what to show. The daemon judges each call. */
export function useRights(): Rights {
  const { data } = useQuery(serverQuery);
  const has = (scope: Scope) => !!data && scopes.indexOf(data.scope) >= scopes.indexOf(scope);
  return {
    use: has(Scope.USE),
    approve: has(Scope.APPROVE),
    administer: has(Scope.ADMINISTER),
    tenant: data?.sessionId === "",
  };
}

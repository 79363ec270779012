import { useQuery } from "@tanstack/react-query";
import type { Session } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Redirect } from "wouter";
import { sessionQuery, useRights } from "../app/queries";
import { sessionPath, useParameter } from "../app/url";
import { titleOf } from "../sessions/Status";
import { Composer } from "../timeline/Composer";
import { useJournal } from "../timeline/journal";
import { Timeline } from "../timeline/Timeline";
import { Page, Pane, Place } from "../ui/Page";
import { Loaded } from "../ui/states";
import { Awake } from "./Awake";
import { Changes } from "./Changes";
import { Files } from "./Files";
import { Forks } from "./Forks";
import { Controls, Summary } from "./Header";
import { Policy } from "./Policy";
import { Ports } from "./Ports";
import { Resources } from "./Resources";
import { Terminal } from "./Terminal";

export function SessionPage({ id, tab = "" }: { id: string; tab?: string }): ReactNode {
  const query = useQuery(sessionQuery(id));
  const session = query.data;
  return session ? (
    <Page title={titleOf(session)} about={<Summary session={session} />} actions={<Controls session={session} />} fill>
      <Tabs session={session} tab={tab} />
    </Page>
  ) : (
    <Page title="Session">
      <Loaded query={query}>{() => null}</Loaded>
    </Page>
  );
}

function Tabs({ session, tab }: { session: Session; tab: string }): ReactNode {
  const { use, tenant } = useRights();
  const [from] = useParameter("from");
  const [find, setFind] = useParameter("find");
  const [call] = useParameter("call");
  const journal = useJournal(session.id, /^\d{1,15}$/.test(from) ? BigInt(from) : 0n);
  const awake = (view: ReactNode) => <Awake session={session}>{view}</Awake>;
  const tabs = [
    { path: "", name: "Timeline", view: <Timeline {...{ session, journal, find, call }} /> },
    { path: "changes", name: "Changes", view: awake(<Changes session={session} />) },
    { path: "files", name: "Files", view: awake(<Files session={session} />) },
    use && { path: "terminal", name: "Terminal", view: awake(<Terminal session={session} />) },
    { path: "ports", name: "Ports", view: <Ports session={session} /> },
    { path: "resources", name: "Resources", view: <Resources session={session} /> },
    tenant && { path: "forks", name: "Forks", view: <Forks session={session} /> },
    { path: "policy", name: "Policy", view: <Policy {...{ session, journal }} /> },
  ].filter((one) => one !== false);
  const current = tabs.find(({ path }) => path === tab);
  return (
    <>
      <div className="tab-bar">
        <nav className="tabs" aria-label="Session">
          {tabs.map(({ path, name }) => (
            <Place key={path} href={sessionPath(session.id, path)} current={path === tab}>
              {name}
            </Place>
          ))}
        </nav>
        {tab === "" && (
          <input
            type="search"
            aria-label="Find in the timeline"
            placeholder="Find in the timeline"
            value={find}
            onChange={(event) => setFind(event.target.value)}
          />
        )}
      </div>
      <Pane key={tab} name={current?.name ?? ""} scrolls={tab !== "" && tab !== "terminal"}>
        {current?.view ?? <Redirect to={sessionPath(session.id)} replace />}
      </Pane>
      {tab === "" && <Composer {...{ session, journal }} />}
    </>
  );
}

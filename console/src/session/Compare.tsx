import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { sessionQuery } from "../app/queries";
import { useParameter } from "../app/url";
import { SessionLink } from "../sessions/Status";
import { useJournal } from "../timeline/journal";
import { Timeline } from "../timeline/Timeline";
import { Page, Pane, Place } from "../ui/Page";
import { Loaded } from "../ui/states";
import { Awake } from "./Awake";
import { Changes } from "./Changes";
import { Summary } from "./Header";

export function Compare({ ids }: { ids: string[] }): ReactNode {
  const changes = useParameter("view")[0] === "changes";
  return (
    <Page title="Side by side" fill>
      <div className="tab-bar">
        <nav className="tabs" aria-label="What to compare">
          <Place href="?" current={!changes}>
            Timelines
          </Place>
          <Place href="?view=changes" current={changes}>
            Changes
          </Place>
        </nav>
      </div>
      <div className="sides">
        {[...new Set(ids)].map((id) => (
          <Side key={id} id={id} changes={changes} />
        ))}
      </div>
    </Page>
  );
}

function Side({ id, changes }: { id: string; changes: boolean }): ReactNode {
  const journal = useJournal(id);
  return (
    <div className="side">
      <Loaded query={useQuery(sessionQuery(id))}>
        {(session) => (
          <>
            <div>
              <SessionLink session={session} />
              <div className="about">
                <Summary session={session} />
              </div>
            </div>
            <Pane name={`Session ${id}`} scrolls={changes}>
              {changes ? (
                <Awake session={session}>
                  <Changes session={session} />
                </Awake>
              ) : (
                <Timeline session={session} journal={journal} />
              )}
            </Pane>
          </>
        )}
      </Loaded>
    </div>
  );
}

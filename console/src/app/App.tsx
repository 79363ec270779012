import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { Inbox } from "../approvals/Inbox";
import { Build } from "../manage/Build";
import { Hosts } from "../manage/Hosts";
import { Images } from "../manage/Images";
import { Keys } from "../manage/Keys";
import { Secrets } from "../manage/Secrets";
import { Snapshots } from "../manage/Snapshots";
import { Usage } from "../manage/Usage";
import { Compare } from "../session/Compare";
import { SessionPage } from "../session/SessionPage";
import { NewTask } from "../sessions/NewTask";
import { SessionList } from "../sessions/SessionList";
import { Page } from "../ui/Page";
import { Boundary, Empty, Loaded } from "../ui/states";
import { signInState } from "./api";
import { serverQuery } from "./queries";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";
import { useStore } from "./store";
import { sessionPath } from "./url";

export function App(): ReactNode {
  const [path] = useLocation();
  return useStore(signInState) !== "valid" || path === "/sign-in" ? <SignIn /> : <SignedIn path={path} />;
}

function SignedIn({ path }: { path: string }): ReactNode {
  return (
    <Loaded query={useQuery(serverQuery)}>
      {(server) => (
        <Shell server={server}>
          <Boundary resetKey={path}>
            <Switch>
              <Route path="/">
                {server.sessionId ? <Redirect to={sessionPath(server.sessionId)} replace /> : <SessionList />}
              </Route>
              <Route path="/new" component={NewTask} />
              <Route path="/sessions/:id/:tab?">{({ id, tab }) => <SessionPage key={id} id={id} tab={tab} />}</Route>
              <Route path="/compare/:left/:right">{({ left, right }) => <Compare ids={[left, right]} />}</Route>
              <Route path="/approvals" component={Inbox} />
              <Route path="/images" component={Images} />
              <Route path="/builds/:id">{({ id }) => <Build id={id} />}</Route>
              <Route path="/snapshots" component={Snapshots} />
              <Route path="/secrets" component={Secrets} />
              <Route path="/keys" component={Keys} />
              <Route path="/usage" component={Usage} />
              <Route path="/hosts" component={Hosts} />
              <Route>
                <Page title="Not found">
                  <Empty title="The console has no such page">
                    Start again from <Link href="/">the sessions</Link>.
                  </Empty>
                </Page>
              </Route>
            </Switch>
          </Boundary>
        </Shell>
      )}
    </Loaded>
  );
}

import { useQuery } from "@tanstack/react-query";
import { type GetServerResponse, Scope } from "glovebox-client/v1";
import { Boxes, Camera, Gauge, Inbox, KeyRound, Layers, LockKeyhole, LogOut, Moon, Server, Sun } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { useLocation } from "wouter";
import { enumName } from "../text/format";
import { Text } from "../text/Text";
import { Action, Failures } from "../ui/Action";
import { Dialogs } from "../ui/dialog";
import { Place } from "../ui/Page";
import { signOut } from "./api";
import { approvalsQuery, isAway, useRights } from "./queries";
import { useStore } from "./store";
import { chooseTheme, theme } from "./theme";
import { watchSessions } from "./watch";

export function Brand(): ReactNode {
  return (
    <span className="brand">
      <img src={document.querySelector<HTMLLinkElement>("link[rel=icon]")?.href} alt="" />
      Glovebox
    </span>
  );
}

export function Shell({ server, children }: { server: GetServerResponse; children: ReactNode }): ReactNode {
  const { tenant } = useRights();
  // Every page has this query, so it is the first to miss the daemon.
  const away = isAway(useQuery(approvalsQuery).error);
  useEffect(() => {
    const stop = new AbortController();
    if (tenant) {
      watchSessions(stop.signal);
    }
    return () => stop.abort();
  }, [tenant]);
  const [path] = useLocation();
  // biome-ignore lint/correctness/useExhaustiveDependencies: each new page starts at its top
  useEffect(() => void scrollTo(0, 0), [path]);
  return (
    <div className="shell">
      <a className="skip" href="#main">
        Skip to the content
      </a>
      <header className="sidebar">
        <Brand />
        <Navigation hosts={server.hosts} />
        <Account server={server} />
      </header>
      <main id="main" tabIndex={-1}>
        <div role="status">{away && <p className="banner">The daemon is not answering. Reconnecting…</p>}</div>
        {children}
      </main>
      <Dialogs />
      <Failures />
    </div>
  );
}

function Navigation({ hosts }: { hosts: boolean }): ReactNode {
  const [path] = useLocation();
  const { use, administer, tenant } = useRights();
  const waiting = useQuery(approvalsQuery).data?.length;
  const places = [
    { href: "/", name: "Sessions", Icon: Boxes, shown: true, under: /^\/($|sessions|new|compare)/ },
    { href: "/approvals", name: "Approvals", Icon: Inbox, shown: true, count: waiting },
    { href: "/images", name: "Images", Icon: Layers, shown: tenant, under: /^\/(images|builds)/ },
    { href: "/snapshots", name: "Snapshots", Icon: Camera, shown: tenant },
    { href: "/secrets", name: "Secrets", Icon: LockKeyhole, shown: tenant && use },
    { href: "/keys", name: "Keys", Icon: KeyRound, shown: administer },
    { href: "/usage", name: "Usage", Icon: Gauge, shown: tenant },
    { href: "/hosts", name: "Hosts", Icon: Server, shown: hosts },
  ];
  return (
    <nav aria-label="Main">
      {places
        .filter((place) => place.shown)
        .map(({ href, name, Icon, under, count }) => (
          <Place key={href} href={href} current={under?.test(path) ?? path === href}>
            <Icon />
            {name} {!!count && <span className="count">{count}</span>}
          </Place>
        ))}
    </nav>
  );
}

function Account({ server }: { server: GetServerResponse }): ReactNode {
  const other = useStore(theme) === "dark" ? "light" : "dark";
  const switchTheme = `Switch to the ${other} theme`;
  return (
    <div className="account">
      <p>
        <strong>
          <Text>{server.tenant}</Text>
        </strong>
        <span className="muted">{enumName(Scope, server.scope)} key</span>
      </p>
      <button
        type="button"
        className="quiet"
        aria-label={switchTheme}
        title={switchTheme}
        onClick={() => chooseTheme(other)}
      >
        {other === "dark" ? <Moon /> : <Sun />}
      </button>
      <Action className="quiet" label="Sign out" run={signOut}>
        <LogOut />
      </Action>
    </div>
  );
}

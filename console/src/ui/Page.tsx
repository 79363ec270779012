import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { approvalsQuery } from "../app/queries";
import { inertLine } from "../text/inert";
import { Text } from "../text/Text";

interface Props {
  title: string;
  /** Goes under the title. */
  about?: ReactNode;
  actions?: ReactNode;
  /** The page is as tall as the window, and a part of it scrolls. */
  fill?: boolean;
  children: ReactNode;
}

export function Page({ title, about, actions, fill, children }: Props): ReactNode {
  const waiting = useQuery(approvalsQuery).data?.length;
  return (
    <div className={fill ? "page fill" : "page"}>
      <title>{`${waiting ? `(${waiting}) ` : ""}${inertLine(title.slice(0, 60))} · Glovebox`}</title>
      <div className="page-head">
        <h1>
          <Text>{title}</Text>
        </h1>
        <div className="buttons">{actions}</div>
        {about && <div className="about">{about}</div>}
      </div>
      {children}
    </div>
  );
}

export function Section(props: { title: string; actions?: ReactNode; children: ReactNode }): ReactNode {
  return (
    <section>
      <div className="toolbar">
        <h2>{props.title}</h2>
        <div className="buttons">{props.actions}</div>
      </div>
      {props.children}
    </section>
  );
}

export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return <span className={`badge ${tone}`}>{children}</span>;
}

/** The part of a page that takes the rest of its height. */
export function Pane({ name, scrolls, children }: { name: string; scrolls: boolean; children: ReactNode }): ReactNode {
  return (
    <section className={scrolls ? "pane scrolls" : "pane"} aria-label={name} tabIndex={scrolls ? 0 : undefined}>
      {children}
    </section>
  );
}

function reveal(link: HTMLElement | null): void {
  link?.parentElement?.scrollTo({ left: link.offsetLeft - link.parentElement.clientWidth / 3 });
}

/** One of a row of places. On a phone that row scrolls, so the current one is brought into sight. */
export function Place({ href, current, children }: { href: string; current: boolean; children: ReactNode }): ReactNode {
  return (
    <Link href={href} aria-current={current ? "page" : undefined} ref={current ? reveal : undefined}>
      {children}
    </Link>
  );
}

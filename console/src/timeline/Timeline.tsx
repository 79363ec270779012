import type { Session } from "glovebox-client/v1";
import { ArrowDown } from "lucide-react";
import { type ReactNode, useDeferredValue, useEffect, useMemo, useRef, useState } from "react";
import { Virtuoso, type VirtuosoHandle } from "react-virtuoso";
import { Link } from "wouter";
import { useStore } from "../app/store";
import { sessionPath } from "../app/url";
import { count } from "../text/format";
import { Empty, Failure, Loading } from "../ui/states";
import type { Journal } from "./journal";
import { RowView, textOf, Writing } from "./rows";

interface Props {
  session: Session;
  journal: Journal;
  /** Only the rows that have this text. */
  find?: string;
  /** The call to open at, in place of the end. */
  call?: string;
}

export function Timeline(props: Props): ReactNode {
  const { journal } = props;
  useStore(journal.version);
  const rest = sessionPath(journal.sessionId, "", { from: String(journal.story.next) });
  const find = useDeferredValue(props.find);
  return (
    <>
      {!!journal.error && <Failure error={journal.error} />}
      {journal.state === "reading" ? (
        <Loading>Reading the journal: {count(journal.events, "event")}</Loading>
      ) : (
        <Rows key={find} {...props} find={find} />
      )}
      {journal.state === "full" && (
        <p className="banner">
          This journal is longer than one page holds. <Link href={rest}>Go on from here</Link>
        </p>
      )}
    </>
  );
}

/** Only the rows in sight are in the document. */
function Rows({ session, journal, find, call }: Props): ReactNode {
  const { story } = journal;
  const size = story.rows.length;
  const rows = useMemo(() => {
    const wanted = find?.toLowerCase();
    return wanted ? story.rows.slice(0, size).filter((row) => textOf(row).toLowerCase().includes(wanted)) : story.rows;
  }, [story, size, find]);
  const target = story.rowOfCall(call ?? "");
  const [start] = useState(() => (target ? rows.indexOf(target) : -1));
  const { list, following, scrollerRef, stick, jump } = useEnd(start < 0);
  if (rows.length === 0) {
    return <Empty title="Nothing in the timeline matches" />;
  }
  return (
    <div className="timeline">
      <Virtuoso
        ref={list}
        role="region"
        aria-label={`Timeline of ${session.id}`}
        // The last item is the turn that is being written.
        totalCount={rows.length + 1}
        computeItemKey={(index) => String(rows[index]?.offset ?? "writing")}
        itemContent={(index) => {
          const row = rows[index];
          return row ? (
            <RowView {...{ row, session, story }} marked={row === target} />
          ) : (
            <Writing {...{ session, story }} />
          );
        }}
        initialTopMostItemIndex={start < 0 ? { index: "LAST", align: "end" } : { index: start, align: "center" }}
        defaultItemHeight={72}
        increaseViewportBy={400}
        scrollerRef={scrollerRef}
        totalListHeightChanged={stick}
        // The browser's own jump falls short, since rows grow as they are measured.
        onKeyDown={(event) => {
          if (event.key === "Home" || event.key === "End") {
            event.preventDefault();
            jump(event.key === "End");
          }
        }}
      />
      {!following && (
        <button type="button" className="latest" onClick={() => jump(true)}>
          <ArrowDown /> Latest
        </button>
      )}
    </div>
  );
}

/** Keeps the list at its end while it grows, until a person scrolls up or opens something in it. */
function useEnd(atFirst: boolean) {
  const list = useRef<VirtuosoHandle>(null);
  const [scroller, scrollerRef] = useState<HTMLElement | Window | null>(null);
  const [following, setFollowing] = useState(atFirst);
  useEffect(() => {
    if (!(scroller instanceof HTMLElement)) {
      return;
    }
    // The list also scrolls by itself as it measures rows, so only what follows a person's input counts.
    let touchedAt = -Infinity;
    const touch = () => {
      touchedAt = performance.now();
    };
    const judge = () => {
      if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8) {
        setFollowing(true);
      } else if (performance.now() - touchedAt < 500 || scroller.matches(":active")) {
        setFollowing(false);
      }
    };
    const open = ({ target }: Event) => (target as Element).closest("summary, .link") && setFollowing(false);
    const stop = new AbortController();
    for (const name of ["wheel", "touchmove", "keydown"]) {
      scroller.addEventListener(name, touch, { signal: stop.signal, passive: true });
    }
    scroller.addEventListener("scroll", judge, { signal: stop.signal });
    scroller.addEventListener("click", open, { signal: stop.signal });
    return () => stop.abort();
  }, [scroller]);
  const jump = (toEnd: boolean) => {
    setFollowing(toEnd);
    list.current?.scrollToIndex(toEnd ? { index: "LAST", align: "end" } : 0);
  };
  return { list, following, scrollerRef, jump, stick: () => following && jump(true) };
}

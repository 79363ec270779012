import { type Picture, type Session, SessionState } from "glovebox-client/v1";
import { Flag, Globe, Sparkles, SquareTerminal, User } from "lucide-react";
import type { ReactNode } from "react";
import { Outcome } from "../sessions/Status";
import { count, spent } from "../text/format";
import { Markdown, Plain } from "../text/Markdown";
import { Source, Text } from "../text/Text";
import { Clock } from "../text/Time";
import { Boundary, Spinner } from "../ui/states";
import { ActivityView } from "./Activity";
import { CallView, Pictures, ProcessView } from "./Call";
import { snapshotName } from "./notes";
import { SnapshotView } from "./Snapshot";
import type { Row, Story } from "./story";

const icons: Partial<Record<Row["kind"], ReactNode>> = {
  message: <User aria-label="Message" role="img" />,
  turn: <Sparkles aria-label="The model" role="img" />,
  call: <SquareTerminal aria-label="Tool call" role="img" />,
  process: <SquareTerminal aria-label="Process" role="img" />,
  background: <Globe aria-label="Network" role="img" />,
  end: <Flag aria-label="End of the run" role="img" />,
};

interface Props {
  session: Session;
  story: Story;
}

export function RowView({ row, session, story, marked }: Props & { row: Row; marked: boolean }): ReactNode {
  const undone = story.isUndone(row);
  return (
    <div className={`row ${row.kind}`} data-undone={undone || undefined} data-marked={marked || undefined}>
      <span className="mark">{icons[row.kind]}</span>
      <div className="body">
        <Boundary>
          <Body {...{ row, session, undone }} />
        </Boundary>
      </div>
      <span className="when">
        <Clock ms={row.ms} />
        {undone && <span>undone</span>}
      </span>
    </div>
  );
}

function Body({ row, session, undone }: { row: Row; session: Session; undone: boolean }): ReactNode {
  const cutOff = undone || session.state === SessionState.ENDED;
  switch (row.kind) {
    case "message":
      return <Message {...row} />;
    case "turn":
      return (
        <>
          {row.turn.thinking && (
            <details>
              <summary>Thinking</summary>
              <Plain>{row.turn.thinking}</Plain>
            </details>
          )}
          <Markdown>{row.turn.text}</Markdown>
          {row.turn.refusal && <Plain>{`Refused: ${row.turn.refusal}`}</Plain>}
        </>
      );
    case "call":
      return <CallView {...{ row, session, cutOff }} />;
    case "process":
      return <ProcessView {...{ row, session }} />;
    case "background":
      return (
        <div className="card">
          <p className="call-head muted">Outside of any call</p>
          <ActivityView activity={row} session={session} />
        </div>
      );
    case "snapshot":
      return <SnapshotView snapshot={row.snapshot} session={session} />;
    case "end":
      return (
        <p className="about">
          <Outcome reason={row.end.reason} />
          <span>{count(row.end.turns, "turn")}</span>
          <span>{spent(row.end.usage)}</span>
          <Text>{row.end.detail}</Text>
        </p>
      );
    case "note":
      return row.detail ? (
        <details>
          <summary>
            <Text>{row.text}</Text>
          </summary>
          <Source>{row.detail}</Source>
        </details>
      ) : (
        <Text>{row.text}</Text>
      );
  }
}

function Message({ text, pictures }: { text: string; pictures: Picture[] }): ReactNode {
  return (
    <div className="bubble">
      <Plain>{text}</Plain>
      <Pictures pictures={pictures} />
    </div>
  );
}

/** The turn that has yet to reach the journal. */
export function Writing({ session, story }: Props): ReactNode {
  const { text, thinking } = story.writing;
  return (
    <div className="row writing">
      {story.isModelsTurn && session.state !== SessionState.ENDED && (
        <>
          <span className="mark">
            <Spinner />
          </span>
          <div className={text ? "body" : "body muted"}>
            <Plain>{text || thinking.slice(-300) || "The model is thinking…"}</Plain>
          </div>
        </>
      )}
    </div>
  );
}

/** What a search of the timeline looks in. */
export function textOf(row: Row): string {
  const requests = "requests" in row ? [...row.requests.values()] : [];
  const traffic = requests
    .map(({ event }) => `${event.allowed ? "allowed" : "denied"} ${event.host}${event.path}`)
    .join("\n");
  switch (row.kind) {
    case "call":
      return `${row.call.input}\n${row.result?.output ?? ""}\n${traffic}`;
    case "process":
      return `${row.argv.join(" ")}\n${traffic}`;
    case "background":
      return traffic;
    case "turn":
      return row.turn.text;
    case "snapshot":
      return snapshotName(row.snapshot);
    case "end":
      return row.end.detail;
    default:
      return row.text;
  }
}

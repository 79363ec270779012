import { useQuery } from "@tanstack/react-query";
import { RunEndReason, type Session, SessionState } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { approvalsQuery } from "../app/queries";
import { sessionPath } from "../app/url";
import { enumName, shortId } from "../text/format";
import { Text } from "../text/Text";
import { Badge, type Tone } from "../ui/Page";

export const everyState = [
  SessionState.STARTING,
  SessionState.RUNNING,
  SessionState.PAUSED,
  SessionState.STOPPED,
  SessionState.ENDED,
];

export function titleOf(session: Session): string {
  const build = session.spec?.labels["glovebox.build"];
  const prompt = session.task?.prompt.trim().split(/\r?\n/)[0];
  return prompt || (build ? `Build of ${build}` : `Session ${shortId(session.id)}`);
}

export function SessionLink({ session }: { session: Session }): ReactNode {
  return (
    <Link className="title" href={sessionPath(session.id)}>
      <Text>{titleOf(session)}</Text>
    </Link>
  );
}

export function Labels({ session }: { session: Session }): ReactNode {
  return Object.entries(session.spec?.labels ?? {})
    .sort()
    .map(([key, value]) => (
      <span key={key} className="label">
        <Text>{`${key}=${value}`}</Text>
      </span>
    ));
}

export function StateBadge({ session }: { session: Session }): ReactNode {
  const tones: Record<number, Tone> = {
    [SessionState.STARTING]: "busy",
    [SessionState.RUNNING]: "good",
    [SessionState.STOPPED]: "bad",
  };
  return session.stalled ? (
    <Badge tone="warn">stalled</Badge>
  ) : (
    <Badge tone={tones[session.state]}>{enumName(SessionState, session.state)}</Badge>
  );
}

export function Outcome({ reason }: { reason: RunEndReason }): ReactNode {
  const tones: Record<number, Tone> = { [RunEndReason.FINISHED]: "good", [RunEndReason.INTERRUPTED]: "plain" };
  return (
    <Badge tone={tones[reason] ?? "bad"}>{enumName(RunEndReason, reason).replace(/.* budget/, "over its $&")}</Badge>
  );
}

/** What the session's agent is doing, or how its last run ended. */
export function AgentBadge({ session }: { session: Session }): ReactNode {
  const waits = useQuery(approvalsQuery).data?.some((approval) => approval.sessionId === session.id);
  if (waits) {
    return <Badge tone="warn">needs approval</Badge>;
  }
  if (session.task?.running) {
    return <Badge tone="busy">working</Badge>;
  }
  return !!session.task?.outcome && <Outcome reason={session.task.outcome} />;
}

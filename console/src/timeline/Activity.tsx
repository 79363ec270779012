import { useQuery } from "@tanstack/react-query";
import { ApprovalScope, type NetworkEvent, type Session } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { approvalsQuery } from "../app/queries";
import { Answers, Subject } from "../approvals/Answers";
import { Remedy } from "../session/Remedy";
import { bytes, number } from "../text/format";
import { Name, Text } from "../text/Text";
import { Badge } from "../ui/Page";
import { useFirst } from "../ui/Table";
import type { Activity, Question, Request } from "./story";

/** The questions and the requests of one call. Denials come first, so that none hides behind the rest. */
export function ActivityView({ activity, session }: { activity: Activity; session: Session }): ReactNode {
  const all = [...activity.requests.values()];
  const ordered = [...all.filter(({ event }) => !event.allowed), ...all.filter(({ event }) => event.allowed)];
  const [requests, moreRequests] = useFirst(ordered, 5);
  const [questions, moreQuestions] = useFirst(activity.questions.toReversed(), 5);
  return (
    <>
      {questions.map((question) => (
        <QuestionView key={question.approval.id} {...question} />
      ))}
      {moreQuestions}
      {requests.length > 0 && <Requests {...{ requests, session }} />}
      {moreRequests}
    </>
  );
}

export function Requests({ requests, session }: { requests: Request[]; session: Session }): ReactNode {
  return (
    <ul className="requests" aria-label="Requests">
      {requests.map(({ key, event, times, open }) => (
        <li key={key}>
          <div className="request">
            <Badge tone={event.allowed ? "good" : "bad"}>{event.allowed ? "allowed" : "denied"}</Badge>
            <Name>{targetOf(event)}</Name>
            <span className="about">
              {times > 1 && <span>{number(times)} times</span>}
              {event.allowed && <Text>{open > 0 ? "open" : outcomeOf(event)}</Text>}
            </span>
          </div>
          {!event.allowed && <Remedy denial={event} session={session} />}
        </li>
      ))}
    </ul>
  );
}

function targetOf({ method, host, port, path }: NetworkEvent): string {
  return `${method} ${host}${port && port !== 443 ? `:${port}` : ""}${path}`.trim();
}

function outcomeOf({ status, code, explanation, bytesSent, bytesReceived }: NetworkEvent): string {
  const sizes = `${bytes(bytesSent)} sent, ${bytes(bytesReceived)} received`;
  return [status || "", explanation || code || sizes].filter((part) => part !== "").join(" · ");
}

function QuestionView({ approval, answer }: Question): ReactNode {
  // A question that the daemon forgot in a restart has no answer, and is asked again.
  const waits = useQuery(approvalsQuery).data?.some(({ id }) => id === approval.id) && !answer;
  const reach = answer?.scope === ApprovalScope.SESSION ? " for the session" : "";
  return waits ? (
    <div className="question">
      <Subject approval={approval} />
      <Answers approval={approval} />
    </div>
  ) : (
    <div className="request answered">
      <Badge tone={answer && (answer.allow ? "good" : "bad")}>
        {answer ? (answer.allow ? "approved" : "refused") : "asked"}
      </Badge>
      {approval.tool ? <span>this call{reach}</span> : <Name>{`${approval.host}:${approval.port}${reach}`}</Name>}
      <span className="about">
        <Text>{answer?.by ?? ""}</Text>
      </span>
    </div>
  );
}

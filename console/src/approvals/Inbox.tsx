import { useQuery } from "@tanstack/react-query";
import type { Approval, Event } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { rpc } from "../app/api";
import { approvalsQuery, sessionQuery } from "../app/queries";
import { sessionPath } from "../app/url";
import { SessionLink } from "../sessions/Status";
import { Markdown } from "../text/Markdown";
import { Name, Source } from "../text/Text";
import { readCall } from "../timeline/Call";
import { Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { useFirst } from "../ui/Table";
import { Answers, Subject } from "./Answers";

export function Inbox(): ReactNode {
  const approvals = useQuery(approvalsQuery);
  const [first, more] = useFirst(approvals.data ?? [], 20);
  return (
    <Page title="Approvals" about="Each of these holds a connection or a command until someone answers.">
      <Loaded query={approvals}>
        {() =>
          first.length > 0 ? (
            first.map((approval, place) => <Waiting key={approval.id} approval={approval} place={place} />)
          ) : (
            <Empty title="Nothing is waiting">
              A policy's <code>ask</code> rules send their questions here, from every session.
            </Empty>
          )
        }
      </Loaded>
      {more}
    </Page>
  );
}

/** Its buttons pause again when it moves up, into the place of one that was just answered. */
function Waiting({ approval, place }: { approval: Approval; place: number }): ReactNode {
  const session = useQuery({ ...sessionQuery(approval.sessionId), refetchInterval: false }).data;
  const step = useQuery({
    queryKey: ["step", approval.id],
    queryFn: ({ signal }) => findStep(approval, signal),
    staleTime: "static",
  }).data;
  return (
    <article className="card approval">
      <div className="padded">
        <div className="toolbar">
          {session && <SessionLink session={session} />}
          <Link href={sessionPath(approval.sessionId, "", step ? { call: step.id } : {})}>See it in the timeline</Link>
        </div>
        {step?.said && <Markdown>{step.said}</Markdown>}
        {step && <Source>{step.line}</Source>}
        <p className="muted">
          Held by the rule <Name>{approval.rule}</Name>
        </p>
      </div>
      <div className="question">
        <Subject approval={approval} />
        <Answers key={place} approval={approval} />
      </div>
    </article>
  );
}

interface Step {
  id: string;
  line: string;
  /** What the model said with it. */
  said?: string;
}

/** Finds the call that led to a question. It still runs, so it is near the journal's end. */
async function findStep({ sessionId, callIds }: Approval, signal: AbortSignal): Promise<Step | null> {
  const query = { sessionId, kinds: ["agent", "process_started"], last: 100 };
  const events: Event[] = [];
  for (let offset = 0n, more = true; more && events.length < query.last; ) {
    const page = await rpc.events.listEvents({ ...query, offset }, { signal });
    events.push(...page.events);
    [offset, more] = [page.nextOffset, page.events.length > 0];
  }
  const steps = events.flatMap(({ kind }): Step[] => {
    const step = kind.case === "agent" ? kind.value.step : undefined;
    if (step?.case === "modelTurn") {
      return step.value.toolCalls.map((call) => ({ id: call.id, line: readCall(call).line, said: step.value.text }));
    }
    if (step?.case === "toolStarted") {
      return [{ id: step.value.id, line: readCall(step.value).line }];
    }
    return kind.case === "processStarted" ? [{ id: kind.value.processId, line: kind.value.argv.join(" ") }] : [];
  });
  const running = steps.filter(({ id }) => callIds.includes(id));
  return running.findLast(({ said }) => said !== undefined) ?? running.at(-1) ?? null;
}

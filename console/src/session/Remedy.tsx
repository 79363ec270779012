import { useQuery } from "@tanstack/react-query";
import { type NetworkEvent, type Session, SessionState } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { useRights } from "../app/queries";
import { Name, Source } from "../text/Text";
import { Ask } from "../ui/dialog";
import { Sentence } from "../ui/states";

/** Why a request was denied, and the rule that would allow it. */
export function Remedy({ denial, session }: { denial: NetworkEvent; session: Session }): ReactNode {
  const { code, host, port, method, path } = denial;
  const request = { sessionId: session.id, code, host, port, method, path };
  const { approve, tenant } = useRights();
  const { data } = useQuery({
    queryKey: ["rule", request, session.spec?.policy],
    queryFn: ({ signal }) => rpc.sessions.suggestRule(request, { signal }),
    staleTime: 60_000,
    gcTime: 60_000,
  });
  if (!data?.rule) {
    return (
      <p className="remedy">
        <span>{data?.lifted ? "The policy allows this now." : <Sentence>{denial.explanation || code}</Sentence>}</span>
      </p>
    );
  }
  const { rule, policy, previousPolicy } = data;
  return (
    <p className="remedy">
      <span>
        This rule would allow it: <Name>{rule}</Name>
      </span>
      {approve && tenant && session.state !== SessionState.ENDED && (
        <Ask
          className="small"
          title="Add this rule?"
          verb="Add the rule"
          body={
            <>
              <Source>{rule}</Source>
              <p>The guest chose this name, and will be able to send it anything that it can read.</p>
            </>
          }
          run={() => rpc.sessions.updatePolicy({ sessionId: session.id, policy, previousPolicy })}
        >
          Add the rule
        </Ask>
      )}
    </p>
  );
}

import { type Approval, ApprovalScope } from "glovebox-client/v1";
import { type ReactNode, useEffect, useState } from "react";
import { rpc } from "../app/api";
import { useRights } from "../app/queries";
import { Name, Source } from "../text/Text";
import { Time } from "../text/Time";
import { Action } from "../ui/Action";

/** Exactly what an answer would allow. It is never cut short. */
export function Subject({ approval }: { approval: Approval }): ReactNode {
  return (
    <>
      <strong>
        {approval.tool ? (
          <>
            Allow this call of <Name>{approval.tool}</Name>?
          </>
        ) : (
          "Allow a connection to this host?"
        )}
      </strong>
      <Source>{approval.tool ? approval.subject : `${approval.host}:${approval.port}`}</Source>
    </>
  );
}

/** A guest chooses when its question appears, so a click that was meant for something else must not answer it. */
const readingMs = 700;

export function Answers({ approval }: { approval: Approval }): ReactNode {
  const [armed, setArmed] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setArmed(true), readingMs);
    return () => clearTimeout(timer);
  }, []);
  const answer = (allow: boolean, scope: ApprovalScope) => () =>
    rpc.approvals.answerApproval({ approvalId: approval.id, allow, scope });
  return (
    <div className="toolbar">
      {useRights().approve ? (
        <fieldset className="buttons" aria-label="Answer" disabled={!armed}>
          <Action className="primary" run={answer(true, ApprovalScope.CALL)}>
            Allow once
          </Action>
          <Action run={answer(true, ApprovalScope.SESSION)}>Allow for the session</Action>
          <Action run={answer(false, ApprovalScope.CALL)}>Deny</Action>
        </fieldset>
      ) : (
        <span>Answering takes a key with the approve scope.</span>
      )}
      <span className="muted">
        With no answer it is denied <Time at={approval.expireTime} />
      </span>
    </div>
  );
}

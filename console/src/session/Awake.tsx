import { type Session, SessionState } from "glovebox-client/v1";
import type { ReactNode } from "react";
import { rpc } from "../app/api";
import { enumName } from "../text/format";
import { Action } from "../ui/Action";
import { Empty } from "../ui/states";

/** Holds back a view that reads the guest, since any such call would wake the session. */
export function Awake({ session, children }: { session: Session; children: ReactNode }): ReactNode {
  switch (session.state) {
    case SessionState.ENDED:
      return (
        <Empty title="This session has ended">Its disk is gone. The timeline stays for as long as its journal.</Empty>
      );
    case SessionState.PAUSED:
    case SessionState.STOPPED:
      return (
        <Empty title={`This session is ${enumName(SessionState, session.state)}`}>
          <Action run={() => rpc.files.statFile({ sessionId: session.id, path: "/" })}>Wake it to look</Action>
        </Empty>
      );
    default:
      return children;
  }
}

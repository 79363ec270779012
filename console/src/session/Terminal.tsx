import type { Process } from "glovebox-client";
import type { Session } from "glovebox-client/v1";
import { SquareTerminal } from "lucide-react";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { glovebox, noticeFailure } from "../app/api";
import { tabIsVisible, useStore } from "../app/store";
import { useParameter } from "../app/url";
import { Action } from "../ui/Action";
import { Field } from "../ui/Form";
import { Empty, Failure } from "../ui/states";
import { openScreen, type Screen } from "./screen";

const shell = ["sh", "-c", "exec $(command -v bash || echo sh) -l"];

/** The shell outlives the page. Its id is in the URL, and this tab remembers the last one. */
export function Terminal({ session }: { session: Session }): ReactNode {
  const remembered = `glovebox.terminal.${session.id}`;
  const [inUrl, setInUrl] = useParameter("process");
  const processId = inUrl || sessionStorage.getItem(remembered);
  const start = async () => {
    const options = {
      terminal: { rows: 24, columns: 80 },
      env: { TERM: "xterm-256color" },
      detached: true,
      tag: "console",
    };
    const { id } = await glovebox.session(session.id).start(shell, options);
    sessionStorage.setItem(remembered, id);
    setInUrl(id);
  };
  const button = (
    <Action run={start}>
      <SquareTerminal /> New shell
    </Action>
  );
  return processId ? (
    <Attached key={processId} sessionId={session.id} processId={processId}>
      {button}
    </Attached>
  ) : (
    <Empty title="A shell in this session's VM">
      <p>It runs beside the agent, under the same policy.</p>
      {button}
    </Empty>
  );
}

function Attached(props: { sessionId: string; processId: string; children: ReactNode }): ReactNode {
  const { sessionId, processId } = props;
  const [frame, help] = [useRef<HTMLDivElement>(null), useRef<HTMLParagraphElement>(null)];
  const [screen, setScreen] = useState<Screen>();
  const [end, setEnd] = useState<{ code?: number; error?: unknown }>();
  const visible = useStore(tabIsVisible);

  useEffect(() => {
    const opened = openScreen(frame.current as HTMLElement, () => help.current?.focus());
    setScreen(opened);
    return opened.close;
  }, [frame, help]);

  useEffect(() => {
    const stop = new AbortController();
    const fail = (error: unknown) => {
      noticeFailure(error);
      stop.signal.aborted || setEnd((end) => end ?? { error });
    };
    if (screen && visible) {
      glovebox
        .session(sessionId)
        .attach(processId, { signal: stop.signal })
        .then((process) => join(screen, process, stop.signal, fail))
        .then((code) => setEnd({ code }), fail);
    }
    return () => stop.abort();
  }, [screen, visible, sessionId, processId]);

  return (
    <>
      <div className="toolbar">
        <p ref={help} tabIndex={-1} className="muted" role="status">
          {end?.code === undefined
            ? "Ctrl+] moves the focus out of the terminal."
            : `The shell ended with status ${end.code}.`}
        </p>
        <div className="buttons">
          <Field label="For a screen reader">
            <input type="checkbox" onChange={(event) => screen?.speak(event.target.checked)} />
          </Field>
          {props.children}
        </div>
      </div>
      {!!end?.error && <Failure error={end.error} />}
      <div className="terminal-frame">
        <div ref={frame} />
      </div>
    </>
  );
}

/** Joins a screen to a process until the signal, or until its exit, whose status it returns. */
async function join(
  screen: Screen,
  process: Process,
  signal: AbortSignal,
  fail: (error: unknown) => void,
): Promise<number> {
  const { terminal } = screen;
  const resize = () => process.resize({ rows: terminal.rows, columns: terminal.cols }, { signal }).catch(() => {});
  const listeners = [terminal.onData((keys) => process.write(keys, { signal }).catch(fail)), terminal.onResize(resize)];
  try {
    await resize();
    for await (const { offset, data } of process.output({ offset: screen.offset, signal })) {
      screen.offset = offset + BigInt(data.length);
      // Waiting holds a flood back in the guest.
      await new Promise<void>((drawn) => terminal.write(data, drawn));
    }
    return (await process.wait({ signal })).code;
  } finally {
    for (const listener of listeners) {
      listener.dispose();
    }
  }
}

import { base64Encode } from "@bufbuild/protobuf/wire";
import { structuredPatch } from "diff";
import type { Picture, Session, ToolCall } from "glovebox-client/v1";
import { type ReactNode, useMemo } from "react";
import { Hunks } from "../session/Hunks";
import { milliseconds } from "../text/format";
import { inertLines } from "../text/inert";
import { Output } from "../text/Text";
import { Badge } from "../ui/Page";
import { Spinner } from "../ui/states";
import { ActivityView } from "./Activity";
import type { CallRow, ProcessRow } from "./story";

interface Reading {
  /** The call as a person would say it. */
  line: string;
  /** What the editor is asked to replace, and with what. */
  edit?: [string, string];
}

export function readCall({ tool, input }: ToolCall): Reading {
  let fields: Record<string, unknown> = {};
  try {
    fields = { ...JSON.parse(input) };
  } catch {
    // A model's malformed arguments are shown as they are.
  }
  const text = (name: string) => (typeof fields[name] === "string" ? fields[name] : "");
  if (tool === "bash" && text("command") && !fields.restart) {
    return { line: `$ ${text("command")}` };
  }
  if (tool !== "str_replace_based_edit_tool" || !text("path")) {
    return { line: `${tool} ${input}` };
  }
  const added = text("file_text") || text("insert_text") || text("new_str");
  const verb = text("command") === "str_replace" ? "edit" : text("command");
  return { line: `${verb} ${text("path")}`, edit: verb === "view" ? undefined : [text("old_str"), added] };
}

function Head({ line, children }: { line: string; children: ReactNode }): ReactNode {
  const shown = 1500;
  return (
    <div className="call-head">
      <div>
        <pre className="exact">{inertLines(line.slice(0, shown).trimEnd())}</pre>
        {line.length > shown && (
          <details>
            <summary>The rest of the call</summary>
            <pre className="exact">{inertLines(line.slice(shown))}</pre>
          </details>
        )}
      </div>
      <span className="about">{children}</span>
    </div>
  );
}

export function CallView({ row, session, cutOff }: { row: CallRow; session: Session; cutOff: boolean }): ReactNode {
  const { result } = row;
  const { line, edit } = useMemo(() => readCall(row.call), [row.call]);
  const output = result?.output ?? row.live;
  const edited = edit && !result?.isError;
  return (
    <div className="card">
      <Head line={line}>
        {result?.isError && <Badge tone="bad">{result.denial ? "refused" : "failed"}</Badge>}
        {row.endMs ? milliseconds(Math.max(row.endMs - row.ms, 0)) : cutOff ? "cut off" : <Spinner />}
      </Head>
      {edited ? <Edit edit={edit} /> : output.trim() && <Output>{output}</Output>}
      <Pictures pictures={result?.pictures ?? []} />
      <ActivityView activity={row} session={session} />
    </div>
  );
}

function Edit({ edit }: { edit: [string, string] }): ReactNode {
  const hunks = useMemo(() => {
    const [before = "", after = ""] = edit.map((text) => text.replace(/[^\n]$/, "$&\n"));
    const lines = (sign: string, text: string) =>
      text
        .split("\n")
        .slice(0, -1)
        .map((line) => sign + line);
    // Past that length the search for common lines would hold up the page.
    const found = structuredPatch("", "", before, after, "", "", { maxEditLength: 500 });
    return found?.hunks ?? [{ oldStart: 1, newStart: 1, lines: [...lines("-", before), ...lines("+", after)] }];
  }, [edit]);
  return <Hunks hunks={hunks} first={14} numbered={false} />;
}

export function ProcessView({ row, session }: { row: ProcessRow; session: Session }): ReactNode {
  const words = row.argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  return (
    <div className="card">
      <Head line={words.join(" ")}>
        {row.exit ? <Badge tone={row.exit.code ? "bad" : "plain"}>exit {row.exit.code}</Badge> : "process"}
      </Head>
      <ActivityView activity={row} session={session} />
    </div>
  );
}

export function Pictures({ pictures }: { pictures: Picture[] }): ReactNode {
  const urls = useMemo(
    () =>
      pictures
        .filter(({ mediaType }) => /^image\/(png|jpeg|gif|webp)$/.test(mediaType))
        .map(({ mediaType, data }) => `data:${mediaType};base64,${base64Encode(data)}`),
    [pictures],
  );
  return [...new Set(urls)].map((url) => (
    <img key={url} className="picture" src={url} alt="What the model was shown" />
  ));
}

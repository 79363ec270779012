import { useQuery } from "@tanstack/react-query";
import { parsePatch, type StructuredPatchHunk } from "diff";
import { DiffDetail, type DiffSummary, type FileDiff, FileDiffKind, type Session } from "glovebox-client/v1";
import { Download, RefreshCw } from "lucide-react";
import type { ReactNode } from "react";
import { glovebox, rpc } from "../app/api";
import { guest, guestOptions } from "../app/queries";
import { bytes, count, enumName, number, shortId } from "../text/format";
import { Name, Text } from "../text/Text";
import { Action } from "../ui/Action";
import { download } from "../ui/download";
import { Badge } from "../ui/Page";
import { Empty, Loaded } from "../ui/states";
import { useFirst } from "../ui/Table";
import { Hunks } from "./Hunks";

/** Of a larger patch, only the files are listed. */
const maxShown = 8 << 20;

interface Diff {
  files: FileDiff[];
  summary?: DiffSummary;
  /** It is absent if the patch cannot be shown. */
  hunks?: Map<FileDiff, StructuredPatchHunk[]>;
}

async function readDiff(sessionId: string, signal: AbortSignal): Promise<Diff> {
  const diff: Diff = { files: [] };
  const decoder = new TextDecoder();
  const stop = new AbortController();
  let patch = "";
  for await (const reply of rpc.sessions.diffSession(
    { sessionId },
    { signal: AbortSignal.any([signal, stop.signal]) },
  )) {
    patch += decoder.decode(reply.patch, { stream: true });
    if (patch.length > maxShown) {
      stop.abort();
      return glovebox.session(sessionId).diff({ detail: DiffDetail.COUNTS, signal });
    }
    diff.files = diff.files.concat(reply.files);
    diff.summary = reply.summary;
  }
  return { ...diff, hunks: hunksByFile(patch, diff.files) };
}

/**
 * Pairs the patch's parts with the files by their order, since two names that are not UTF-8 can read alike.
 * A file that became a link has two parts with one header.
 */
function hunksByFile(patch: string, files: FileDiff[]): Diff["hunks"] {
  const parts = patch ? patch.split(/(?<=\n)(?=diff --git )/) : [];
  const byHeader = [...Map.groupBy(parts, (part) => part.slice(0, part.indexOf("\n"))).values()];
  const included = files.filter(({ omitted }) => !omitted);
  const hunksOf = (part: string) => {
    const start = part.indexOf("\n@@ ");
    return start < 0 ? [] : parsePatch(part.slice(start + 1)).flatMap(({ hunks }) => hunks);
  };
  return byHeader.length === included.length
    ? new Map(included.map((file, i) => [file, byHeader[i]?.flatMap(hunksOf) ?? []]))
    : undefined;
}

export function Changes({ session }: { session: Session }): ReactNode {
  const sessionId = session.id;
  const query = useQuery({
    // A rewind, or the end of a run, is when a person expects it to change.
    queryKey: [guest, "diff", sessionId, session.generation, session.task?.running],
    queryFn: ({ signal }) => readDiff(sessionId, signal),
    structuralSharing: false,
    ...guestOptions,
  });
  const [files, more] = useFirst(query.data?.files ?? [], 40);
  const save = () =>
    download(`${shortId(sessionId)}.patch`, rpc.sessions.diffSession({ sessionId }), ({ patch }) => patch);
  return (
    <Loaded query={query}>
      {({ files: all, summary, hunks }) => (
        <>
          <div className="toolbar">
            <p className="about">
              <strong>{count(all.length, "file")} changed</strong>
              <Counts files={all} />
              {!!summary?.ignoredFiles && <span>{count(summary.ignoredFiles, "ignored file")} left out</span>}
            </p>
            <div className="buttons">
              <Action run={query.refetch}>
                <RefreshCw /> Refresh
              </Action>
              {all.length > 0 && (
                <Action run={save}>
                  <Download /> Download the patch
                </Action>
              )}
            </div>
          </div>
          {summary?.refsChanged && (
            <p className="banner">Commits, branches or tags changed too. No patch holds those.</p>
          )}
          {!hunks && <p className="banner">Only the files are listed, as for any patch of over {bytes(maxShown)}.</p>}
          {all.length === 0 && (
            <Empty title="No changes">
              <Name>{summary?.projectDir ?? ""}</Name> is as it was at the start.
            </Empty>
          )}
          {files.map((file, i) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: two paths can read alike
            <FileChange key={i} file={file} hunks={hunks?.get(file) ?? []} />
          ))}
          {more}
        </>
      )}
    </Loaded>
  );
}

function Counts({ files }: { files: FileDiff[] }): ReactNode {
  const sum = (field: "addedLines" | "deletedLines") => number(files.reduce((total, file) => total + file[field], 0));
  return (
    <span className="counts">
      <ins>+{sum("addedLines")}</ins> <del>−{sum("deletedLines")}</del>
    </span>
  );
}

function FileChange({ file, hunks }: { file: FileDiff; hunks: StructuredPatchHunk[] }): ReactNode {
  return (
    <details className="card file-change" open>
      <summary>
        <Name>{file.path}</Name> <Badge>{enumName(FileDiffKind, file.kind)}</Badge>{" "}
        {file.binary ? <Badge>binary</Badge> : <Counts files={[file]} />}
      </summary>
      {file.omitted && (
        <p className="padded">
          Not in the patch: <Text>{file.omitted}</Text>
        </p>
      )}
      {hunks.length > 0 && <Hunks hunks={hunks} first={200} numbered />}
    </details>
  );
}

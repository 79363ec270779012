import { useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { type FileInfo, FileType, type Session } from "glovebox-client/v1";
import { Download, File as FileIcon, Folder, Link2, Upload } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";
import { glovebox, rpc } from "../app/api";
import { guest, guestOptions, queries, useRights } from "../app/queries";
import { sessionPath, useParameter } from "../app/url";
import { bytes } from "../text/format";
import { Name, Source, Text } from "../text/Text";
import { Time } from "../text/Time";
import { Action } from "../ui/Action";
import { Delete } from "../ui/Delete";
import { Ask } from "../ui/dialog";
import { download } from "../ui/download";
import { Field } from "../ui/Form";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const maxShown = 256 << 10;

interface Place {
  sessionId: string;
  path: string;
}

const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);
const reread = () => queries.invalidateQueries({ queryKey: [guest, "files"] });

export function Files({ session }: { session: Session }): ReactNode {
  const [chosen] = useParameter("path");
  const place = { sessionId: session.id, path: chosen || session.spec?.projectDir || "/workspace" };
  const stat = useQuery({
    queryKey: [guest, "stat", place, session.generation],
    queryFn: async ({ signal }) => (await rpc.files.statFile({ ...place, followLinks: true }, { signal })).info,
    ...guestOptions,
  });
  const { use } = useRights();
  const type = stat.data?.type;
  return (
    <>
      <div className="toolbar">
        <Crumbs {...place} />
        {type === FileType.DIRECTORY && use && <UploadFiles {...place} />}
        {type === FileType.REGULAR && (
          <Action run={() => download(baseName(place.path), rpc.files.readFile(place), ({ data }) => data)}>
            <Download /> Download
          </Action>
        )}
      </div>
      <Loaded query={stat}>
        {({ size }) =>
          type === FileType.DIRECTORY ? (
            <Directory {...place} />
          ) : type === FileType.REGULAR ? (
            <Contents place={place} size={size} />
          ) : (
            <Empty title="This is a device, a socket or a pipe" />
          )
        }
      </Loaded>
    </>
  );
}

function Crumbs({ sessionId, path }: Place): ReactNode {
  const names = path.split("/").filter((name) => name !== "");
  const paths = names.map((_, i) => `/${names.slice(0, i + 1).join("/")}`);
  return (
    <nav className="crumbs" aria-label="Path">
      {["/", ...paths].map((path) => (
        <Link key={path} href={sessionPath(sessionId, "files", { path })}>
          <Name>{baseName(path) || "root"}</Name>
        </Link>
      ))}
    </nav>
  );
}

function Directory(place: Place): ReactNode {
  const { use } = useRights();
  const list = useInfiniteQuery({
    queryKey: [guest, "files", place],
    queryFn: ({ pageParam: pageToken, signal }) =>
      rpc.files.listFiles({ ...place, pageToken, pageSize: 500 }, { signal }),
    initialPageParam: "",
    getNextPageParam: (page) => page.nextPageToken || undefined,
    ...guestOptions,
  });
  const isDirectory = ({ type }: FileInfo) => type === FileType.DIRECTORY;
  const entry = (file: FileInfo) => (
    <Link className="entry" href={sessionPath(place.sessionId, "files", { path: file.path })}>
      {isDirectory(file) ? <Folder /> : file.type === FileType.SYMLINK ? <Link2 /> : <FileIcon />}
      <Name>{baseName(file.path) + (file.linkTarget && ` → ${file.linkTarget}`)}</Name>
    </Link>
  );
  const remove = ({ path }: FileInfo) => (
    <Delete kind="file" name={path} run={() => rpc.files.removeFile({ ...place, path, recursive: true }).then(reread)}>
      A directory goes with all that is in it.
    </Delete>
  );
  return (
    <Loaded query={list}>
      {({ pages }) => (
        <>
          <Table
            name="Files"
            rows={pages.flatMap((page) =>
              page.files.toSorted((a, b) => Number(isDirectory(b)) - Number(isDirectory(a))),
            )}
            rowKey={({ path }) => path}
            columns={[
              { name: "Name", cell: entry },
              { name: "Owner", cell: ({ owner }) => <Text>{owner}</Text> },
              { name: "Size", kind: "number", cell: (file) => (isDirectory(file) ? "–" : bytes(file.size)) },
              { name: "Changed", kind: "number", cell: ({ modifyTime }) => <Time at={modifyTime} /> },
              use && { name: "Actions", kind: "buttons", cell: remove },
            ]}
            empty={<Empty title="This directory is empty" />}
          />
          {list.hasNextPage && (
            <Action className="more" run={list.fetchNextPage}>
              List more
            </Action>
          )}
        </>
      )}
    </Loaded>
  );
}

function Contents({ place, size }: { place: Place; size: bigint }): ReactNode {
  const { sessionId, path } = place;
  const query = useQuery({
    queryKey: [guest, "contents", place],
    queryFn: async ({ signal }) =>
      new TextDecoder().decode(await glovebox.session(sessionId).readFile(path, { limit: BigInt(maxShown), signal })),
    ...guestOptions,
  });
  return (
    <Loaded query={query}>
      {(text) =>
        text === "" || text.includes("\0") ? (
          <Empty title={text ? "This file is not text" : "This file is empty"}>
            {text && `It has ${bytes(size)}.`}
          </Empty>
        ) : (
          <>
            {size > maxShown && (
              <p className="banner">
                These are the first {bytes(maxShown)} of {bytes(size)}.
              </p>
            )}
            <Source>{text.replaceAll("\r\n", "\n")}</Source>
          </>
        )
      }
    </Loaded>
  );
}

function UploadFiles({ sessionId, path }: Place): ReactNode {
  return (
    <Ask
      title="Upload files"
      verb="Upload"
      body={
        <Field label="Files" hint="Each replaces any file of its name in this directory.">
          <input name="files" type="file" multiple required />
        </Field>
      }
      run={async (values) => {
        for (const file of values.getAll("files") as File[]) {
          await glovebox.session(sessionId).writeFile(`${path}/${file.name}`, file).finally(reread);
        }
      }}
    >
      <Upload /> Upload
    </Ask>
  );
}

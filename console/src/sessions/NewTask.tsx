import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { useLocation } from "wouter";
import { glovebox } from "../app/api";
import { imagesQuery, snapshotsQuery, useRights } from "../app/queries";
import { sessionPath, useParameter } from "../app/url";
import { canStartFrom } from "../manage/Snapshots";
import { bytes, count } from "../text/format";
import { inertLine } from "../text/inert";
import { Field, Form, Lifetimes, type Values } from "../ui/Form";
import { Page } from "../ui/Page";
import { Empty, Failure, Loaded } from "../ui/states";
import { type Folder, pack, readFolder } from "./folder";
import { policyOf } from "./policy";
import { readTask, TaskFields } from "./TaskFields";

export function NewTask(): ReactNode {
  const [, navigate] = useLocation();
  const [folder, setFolder] = useState<Promise<Folder>>();
  const [stage, setStage] = useState("");
  const { use, tenant } = useRights();

  const start = async (values: Values) => {
    const [{ prompt, task }, chosen] = [await readTask(values), await folder];
    const [kind, origin] = values.text("origin").split(/:(.*)/s);
    const spec = {
      image: kind === "image" ? origin : "",
      policy: policyOf({ allow: values.text("allow"), ask: values.text("ask") }),
      lifetime: values.duration("lifetime"),
      pauseWhenExpired: true,
    };
    setStage("Starting the VM…");
    const session = await glovebox.createSession(spec, { fromSnapshot: kind === "snapshot" ? origin : "" });
    try {
      if (chosen) {
        setStage("Uploading the folder…");
        await session.importArchive("/workspace", await pack(chosen), { baseline: true });
      }
      await session.startTask(prompt, task);
    } catch (error) {
      // Nothing is in it that the form does not still have.
      await session.kill().catch(() => {});
      throw error;
    }
    navigate(sessionPath(session.id));
  };

  return (
    <Page title="New task">
      {use && tenant ? (
        <div className="card padded narrow">
          <Form
            verb="Start the task"
            run={(values) => start(values).finally(() => setStage(""))}
            beside={
              <span className="muted" role="status">
                {stage}
              </span>
            }
          >
            <TaskFields />
            <div className="pair">
              <OriginField />
              <FolderField onChoose={setFolder} />
            </div>
            <div className="pair">
              <Field label="Allowed hosts" hint="With both lists empty, the tenant's default policy applies.">
                <textarea name="allow" rows={2} placeholder="docs.example.com" spellCheck={false} />
              </Field>
              <Field label="Hosts to ask about" hint="A connection to one of these waits for an approval.">
                <textarea name="ask" rows={2} placeholder="*.example.org" spellCheck={false} />
              </Field>
            </div>
            <Field label="Pause after" hint="A paused session keeps its files and processes until it is ended.">
              <select name="lifetime">
                <option value="">the daemon's default</option>
                <Lifetimes />
              </select>
            </Field>
          </Form>
        </div>
      ) : (
        <Empty title="This key cannot start a session">
          That takes a key for the whole tenant, with the use scope.
        </Empty>
      )}
    </Page>
  );
}

function OriginField(): ReactNode {
  const [origin] = useParameter("from");
  const images = useQuery(imagesQuery);
  const snapshots = useQuery(snapshotsQuery({ named: true }));
  const imageNames = [...new Set(images.data?.map(({ name }) => name))];
  const snapshotNames = (snapshots.data ?? []).filter(canStartFrom).map(({ name }) => name);
  const group = (label: string, kind: string, names: string[]) =>
    names.length > 0 && (
      <optgroup label={label}>
        {names.map((name) => (
          <option key={name} value={`${kind}:${name}`}>
            {inertLine(name)}
          </option>
        ))}
      </optgroup>
    );
  return (
    <Loaded query={images.data ? snapshots : { ...images, data: undefined }}>
      {() => (
        <Field label="Start from">
          <select name="origin" defaultValue={origin}>
            <option value="">the default image</option>
            {group("Images", "image", imageNames)}
            {group("Snapshots", "snapshot", snapshotNames)}
          </select>
        </Field>
      )}
    </Loaded>
  );
}

function FolderField({ onChoose }: { onChoose: (folder: Promise<Folder> | undefined) => void }): ReactNode {
  const [summary, setSummary] = useState<ReactNode>();
  const choose = (files: File[]) => {
    const folder = files.length > 0 ? readFolder(files) : undefined;
    onChoose(folder);
    setSummary(undefined);
    folder?.then(
      (read) => setSummary(`${count(read.files.size, "file")}, ${bytes(read.bytes)}. ${read.leftOut} left out.`),
      (error) => setSummary(<Failure error={error} />),
    );
  };
  return (
    <Field label="Folder" hint={summary ?? "It is copied to /workspace, without .git and what .gitignore names."}>
      <input type="file" {...{ webkitdirectory: "" }} onChange={(event) => choose([...(event.target.files ?? [])])} />
    </Field>
  );
}

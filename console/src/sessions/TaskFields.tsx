import type { MessageInitShape } from "@bufbuild/protobuf";
import { useQuery } from "@tanstack/react-query";
import type { TaskSchema } from "glovebox-client/v1";
import { type ReactNode, useState } from "react";
import { secretsQuery, serverQuery, useRights } from "../app/queries";
import { Field, type Values } from "../ui/Form";

const lastModel = "glovebox.model";
const maxReplay = 3 << 20;

/** The part of a form that readTask reads. */
export function TaskFields(): ReactNode {
  const [model, setModel] = useState(localStorage.getItem(lastModel) ?? "");
  const secrets = useQuery({ ...secretsQuery, enabled: useRights().tenant }).data ?? [];
  const canStep = !!useQuery(serverQuery).data?.snapshotSteps;
  return (
    <>
      <Field label="Task">
        <textarea name="prompt" rows={4} required placeholder="Make the tests pass" />
      </Field>
      <div className="pair">
        <Field label="Model" hint="anthropic:NAME, openai:NAME, or replay: for a file.">
          <input
            name="model"
            required
            spellCheck={false}
            value={model}
            onChange={(event) => setModel(event.target.value)}
          />
        </Field>
        {model.trim().startsWith("replay:") ? (
          <Field label="Replay file">
            <input name="replay" type="file" required />
          </Field>
        ) : (
          <Field label="Model key" hint="It stays on the host.">
            <select name="secret">
              <option value="">the operator's, if allowed</option>
              {secrets.map(({ name }) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </Field>
        )}
      </div>
      <Field
        label="Save every step"
        hint={
          canStep ? "So that you can rewind or fork at any of them." : "This host needs glovebox setup --storage first."
        }
      >
        <input name="steps" type="checkbox" defaultChecked={canStep} disabled={!canStep} />
      </Field>
    </>
  );
}

export async function readTask(values: Values): Promise<{ prompt: string; task: MessageInitShape<typeof TaskSchema> }> {
  const [model, file] = [values.text("model"), values.get("replay")];
  localStorage.setItem(lastModel, model);
  const task = { model, keySecret: values.text("secret"), snapshotSteps: values.has("steps") };
  const replay = file instanceof File ? { model: `replay:${file.name}`, replay: await readReplay(file) } : {};
  return { prompt: values.text("prompt"), task: { ...task, ...replay } };
}

/** Unlike Blob.text, a FileReader follows a byte order mark. */
function readReplay(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    if (file.size > maxReplay) {
      throw new Error("a replay file has at most 3 MiB");
    }
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsText(file);
  });
}

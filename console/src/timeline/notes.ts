import { type AgentEvent, type Event, FileOperation, type Link, SessionState, type Snapshot } from "glovebox-client/v1";
import { count, enumName, number } from "../text/format";

interface Note {
  text: string;
  /** A longer text, which is shown on request. */
  detail?: string;
}

export function snapshotName({ step, name, id }: Snapshot): string {
  return step !== undefined ? `step ${step}` : `snapshot ${name || id}`;
}

/** Puts into words an event that needs no more than a line. Most others have rows of their own. */
export function noteOf({ kind }: Event): Note | undefined {
  switch (kind.case) {
    case "stateChanged": {
      const { state, stalled, reason } = kind.value;
      return { text: `Session ${stalled ? "stalled" : enumName(SessionState, state)}${reason && `: ${reason}`}` };
    }
    case "policyChanged":
      return { text: "Policy set", detail: kind.value.policy || "It is empty, and allows nothing." };
    case "fileChangeStarted": {
      const { operation, path, newPath } = kind.value;
      return { text: `Files: ${enumName(FileOperation, operation)} ${path}${newPath && ` to ${newPath}`}` };
    }
    case "fileChangeEnded":
      return kind.value.error ? { text: `A change of files failed: ${kind.value.error}` } : undefined;
    case "networkSummary": {
      const { allowed, denied, hosts } = kind.value;
      return {
        text: `Past the journal's quota: ${count(allowed, "allowed network event")}, and ${number(denied)} denied`,
        detail: hosts.map((host) => `${host.host}: ${host.events} ${host.allowed ? "allowed" : "denied"}`).join("\n"),
      };
    }
    case "rewound":
      return { text: `Rewound to ${snapshotName(kind.value)}` };
    case "linkCreated":
      return { text: `${linkName(kind.value)} made by ${kind.value.creator}` };
    case "linkDeleted":
      return { text: `${linkName(kind.value)} removed` };
    case "linkRequest":
      return { text: `Visit to port ${kind.value.port}: ${kind.value.method} ${kind.value.path}` };
    case "agent":
      return noteOfStep(kind.value);
    default:
      return undefined;
  }
}

function linkName(link: Link): string {
  return `${link.public ? "Public" : "Private"} link to ${link.port ? `port ${link.port}` : "every port"}`;
}

function noteOfStep({ step }: AgentEvent): Note | undefined {
  switch (step.case) {
    case "taskStarted":
      return { text: `Task started with ${step.value.task?.model}`, detail: step.value.systemPrompt };
    case "modelChanged":
      return { text: `Model changed to ${step.value.model}` };
    case "notice":
      return { text: step.value };
    case "contextSummary":
      return { text: "The conversation so far was replaced by a summary", detail: step.value };
    case "projectText":
      return { text: "The model was given AGENTS.md", detail: step.value };
    case "mcpTools":
      return {
        text: `MCP servers offer ${count(step.value.tools.length, "tool")}`,
        detail: step.value.tools.map(({ name }) => name).join("\n"),
      };
    case "undone":
      return { text: "The session's host was lost, and it went back to its last upload", detail: step.value };
    case "picturesRefused":
      return { text: "The provider refused the pictures, which are left out" };
    default:
      return undefined;
  }
}

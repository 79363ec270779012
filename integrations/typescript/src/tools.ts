import { create, type JsonObject } from "@bufbuild/protobuf";
import { type ToolCall, ToolSchema } from "./v1.js";

/** A function that an agent can call. */
export interface Tool {
  description: string;
  /** A JSON Schema of an object. The model is told it, and nothing holds it to that. */
  inputSchema?: JsonObject;
  /** A string goes to the model as it is, bytes as a picture, an exception as an error, and the rest as JSON. */
  run(input: JsonObject): unknown;
}

/** By the names that the model calls. */
export type Tools = Record<string, Tool>;

export interface Answer {
  output?: string;
  isError?: boolean;
  pictures?: { data: Uint8Array }[];
}

export function declare(tools: Tools) {
  return Object.entries(tools).map(([name, { description, inputSchema }]) =>
    create(ToolSchema, { name, description, inputSchema: JSON.stringify(inputSchema) }),
  );
}

export async function call(tool: Tool, { input }: ToolCall): Promise<Answer> {
  try {
    const value = await tool.run(JSON.parse(input));
    if (value instanceof Uint8Array) {
      return { pictures: [{ data: value }] };
    }
    return { output: typeof value === "string" ? value : JSON.stringify(value) };
  } catch (error) {
    return { output: String(error), isError: true };
  }
}

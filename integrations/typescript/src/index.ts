export { Code, ConnectError } from "@connectrpc/connect";
export { Glovebox, type GloveboxOptions } from "./client.js";
export { errorReason } from "./errors.js";
export type { Process } from "./process.js";
export type { Run } from "./run.js";
export type { Session } from "./session.js";
export type { Tool, Tools } from "./tools.js";

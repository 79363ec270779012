import { createClient, type Transport } from "@connectrpc/connect";
import * as v1 from "./v1.js";

export function createServices(transport: Transport) {
  return {
    agent: createClient(v1.AgentService, transport),
    approvals: createClient(v1.ApprovalService, transport),
    events: createClient(v1.EventService, transport),
    files: createClient(v1.FileService, transport),
    hosts: createClient(v1.HostService, transport),
    images: createClient(v1.ImageService, transport),
    keys: createClient(v1.KeyService, transport),
    links: createClient(v1.LinkService, transport),
    processes: createClient(v1.ProcessService, transport),
    secrets: createClient(v1.SecretService, transport),
    server: createClient(v1.ServerService, transport),
    sessions: createClient(v1.SessionService, transport),
    snapshots: createClient(v1.SnapshotService, transport),
    tenants: createClient(v1.TenantService, transport),
    webhooks: createClient(v1.WebhookService, transport),
  } as const;
}

export type Services = ReturnType<typeof createServices>;

import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { AxeBuilder } from "@axe-core/playwright";
import { test as base, expect, type Page } from "@playwright/test";

export { expect };

export interface Reply {
  text?: string;
  thinking?: string;
  calls?: { tool: string; input: string }[];
  hangs?: boolean;
}

export const bash = (command: string, text = ""): Reply => ({
  text,
  calls: [{ tool: "bash", input: JSON.stringify({ command }) }],
});
export const edit = (input: object): Reply => ({
  calls: [{ tool: "str_replace_based_edit_tool", input: JSON.stringify(input) }],
});

export async function control(path: string, body?: object): Promise<void> {
  const reply = await fetch(`${process.env.CONTROL_URL}${path}`, { method: "POST", body: JSON.stringify(body) });
  expect(reply.status).toBe(200);
}

/** Sets what the model answers to a message, turn by turn. */
export const script = (message: string, ...replies: Reply[]) => control("/script", { message, replies });

export function write(path: string, content: string | Uint8Array): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

/** A tenant of the test's own, and the operator's command line for it. */
export class Tenant {
  name = `t${Math.random().toString(36).slice(2, 10)}`;

  async create(): Promise<this> {
    await this.runWith({ tenant: "" }, "tenant", "create", this.name, "--ceiling", "ceiling.yaml");
    await this.runWith({ input: "model-key" }, "secret", "set", "model");
    return this;
  }

  run(...args: string[]): Promise<string> {
    return this.runWith({}, ...args);
  }

  async runWith({ input = "", key = "", tenant = this.name }, ...args: string[]): Promise<string> {
    const env = { ...process.env, GLOVEBOX_TENANT: tenant, GLOVEBOX_API_KEY: key };
    const running = promisify(execFile)("glovebox", args, { env, maxBuffer: 64 << 20 });
    running.child.stdin?.end(input || undefined);
    return (await running).stdout.trim();
  }

  session(policy = "", ...flags: string[]): Promise<string> {
    return this.run("session", "create", "--policy", write("policy.yaml", `version: 1\n${policy}`), ...flags);
  }

  /** Starts the scripted model, and does not wait for it. */
  async task(session: string, message: string, ...replies: Reply[]): Promise<void> {
    await script(message, ...replies);
    await this.run(
      "session",
      "task",
      session,
      "-m",
      "anthropic:scripted",
      "--key-secret",
      "model",
      "--snapshot-steps",
      "-d",
      message,
    );
  }

  sh(session: string, command: string): Promise<string> {
    return this.run("session", "exec", session, "--", "sh", "-c", command);
  }

  async signIn(page: Page, scope = "administer"): Promise<void> {
    await page.goto(await this.run("console", "--scope", scope));
    await expect(page.getByRole("navigation", { name: "Main" })).toBeVisible();
  }

  /** Its templates and snapshots go with it. */
  async remove(): Promise<void> {
    for (const id of (await this.run("session", "list", "-q")).split("\n").filter(Boolean)) {
      await this.run("session", "kill", id);
    }
    await expect(() => this.runWith({ tenant: "" }, "tenant", "delete", this.name)).toPass();
  }
}

export const test = base.extend<{ tenant: Tenant }>({
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern
  tenant: async ({}, provide) => {
    const tenant = await new Tenant().create();
    await provide(tenant);
    await tenant.remove();
  },
  // Every test fails on an exception, a breach of the content security policy, or a request to another host.
  page: async ({ page, baseURL }, provide) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on(
      "request",
      (request) => request.url().startsWith(`${baseURL}/`) || faults.push(`a request for ${request.url()}`),
    );
    await provide(page);
    expect(faults).toEqual([]);
  },
});

export const button = (within: Pick<Page, "getByRole">, name: string) =>
  within.getByRole("button", { name, exact: true });
export const tab = (page: Page, name: string) =>
  page.getByRole("navigation", { name: "Session" }).getByRole("link", { name }).click();
export const go = (page: Page, name: string) =>
  page.getByRole("navigation", { name: "Main" }).getByRole("link", { name }).click();
export const call = (page: Page, text: string) =>
  page.locator(".row.call").filter({ has: page.locator(".call-head", { hasText: text }) });

/** Answers the open dialog with its button, and waits for that to succeed. */
export async function confirm(page: Page, verb: string): Promise<void> {
  await button(page.getByRole("dialog"), verb).click();
  await expect(page.getByRole("dialog")).toBeHidden();
}

/** Calls the API from the page, with its sign-in, as its own code could. */
export function callAsPage(page: Page, method: string, request: object): Promise<number> {
  return page.evaluate(
    async ([method, body]) => {
      const headers = {
        Authorization: `Bearer ${localStorage.getItem("glovebox.signIn")}`,
        "Content-Type": "application/json",
      };
      return (await fetch(`/glovebox.v1.${method}`, { method: "POST", headers, body })).status;
    },
    [method, JSON.stringify(request)],
  );
}

/** Checks the page as it is at two widths and in both themes, and leaves a picture of each. */
export async function inspect(page: Page, name: string): Promise<void> {
  for (const [size, viewport] of Object.entries({
    desktop: { width: 1280, height: 800 },
    phone: { width: 390, height: 800 },
  })) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
      const { violations } = await new AxeBuilder({ page }).setLegacyMode().options({ preload: false }).analyze();
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      const where = `${name}-${size}-${colorScheme}`;
      expect
        .soft(
          serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
          where,
        )
        .toEqual([]);
      await page.screenshot({ path: test.info().outputPath(`${where}.png`), caret: "initial" });
      const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
      expect.soft(overflow, where).toBeLessThanOrEqual(0);
    }
  }
}

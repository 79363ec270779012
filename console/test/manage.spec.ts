import { button, confirm, expect, go, test } from "./fixtures";

test("a secret is never shown again", async ({ page, tenant }) => {
  const replies: Promise<string>[] = [];
  page.on("response", (reply) => reply.url().includes("SecretService") && replies.push(reply.text()));
  await tenant.signIn(page);
  await go(page, "Secrets");
  await button(page, "New secret").click();
  await page.getByLabel("Value").fill("hunter2-and-more");
  await page.getByLabel("Name").fill("model");
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("a secret of that name already");
  await page.getByLabel("Name").fill("git-token");
  await confirm(page, "Save");
  await button(page, "Replace git-token").click();
  await expect(page.getByLabel("Value")).toHaveValue("");
  await page.getByLabel("Value").fill("hunter2-again");
  await confirm(page, "Replace");
  await expect(page.getByRole("row", { name: "git-token" })).toContainText("git-token2");
  const seen = [await page.content(), ...(await Promise.all(replies))].join();
  expect(seen).toContain("git-token");
  expect(seen).not.toContain("hunter2");
  await button(page, "Delete git-token").click();
  await confirm(page, "Delete");
  expect(await tenant.run("secret", "list")).not.toContain("git-token");
});

test("a new key is shown once, and works until it is revoked", async ({ page, tenant }) => {
  await tenant.signIn(page);
  await go(page, "Keys");
  await button(page, "New key").click();
  await page.getByLabel("Label").fill("for the build");
  await page.getByLabel("Scope").selectOption("read: see sessions");
  await page.getByLabel("Lifetime").selectOption("1 hour");
  await confirm(page, "Make the key");
  const key = await page.locator("pre").innerText();
  expect(await tenant.runWith({ key }, "usage")).toContain("sessions");
  await page.reload();
  await expect(page.getByRole("row", { name: "for the build" })).toContainText(/read.*in (60 min|1 hr)/);
  expect(await page.content()).not.toContain(key);
  await button(page, "Revoke for the build").click();
  await confirm(page, "Revoke");
  await expect(tenant.runWith({ key }, "usage")).rejects.toThrow("revoked");
});

test("usage stands against the quota", async ({ page, tenant }) => {
  await tenant.run("tenant", "update", tenant.name, "--max-sessions", "4");
  await tenant.task(await tenant.session(), "Spend a little", { text: "Spent." });
  await expect.poll(() => tenant.run("usage", "tokens")).toContain("scripted");
  await tenant.signIn(page);
  await go(page, "Usage");
  await expect(page.getByRole("definition").first()).toHaveText("1 of 4");
  await expect(page.getByRole("progressbar", { name: "Sessions" })).toHaveJSProperty("position", 0.25);
  await expect(page.getByRole("row").last()).toHaveText(/anthropic:scripted1[\d.]+K?\$\d/);
});

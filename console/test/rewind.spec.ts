import { bash, button, call, confirm, expect, go, script, tab, test } from "./fixtures";

test("rewind, fork, compare, and start from a snapshot", async ({ page, tenant }) => {
  const id = await tenant.session();
  await tenant.task(id, "Write a poem", bash("echo roses > poem"), bash("rm poem"), { text: "It is gone." });
  await tenant.signIn(page);
  await page.goto(`/sessions/${id}`);
  await expect(page.getByText("It is gone.")).toBeVisible();

  await test.step("a rewind takes back files and turns, which stay in sight as undone", async () => {
    await script("Keep it", bash("echo violets >> poem"), { text: "It has two lines." });
    await button(page, "Rewind to step 1").click();
    await page.getByLabel("Message for the model").fill("Keep it");
    await confirm(page, "Rewind");
    await expect(page.getByText("It has two lines.")).toBeVisible();
    await expect(page.locator(".row.call[data-undone] .call-head pre")).toHaveText(["$ rm poem"]);
    await expect(page.locator(".row.snapshot[data-undone] .step > span")).toHaveText(["step 2"]);
    expect(await tenant.sh(id, "cat poem")).toBe("roses\nviolets");
  });

  await test.step("a fork at a step goes its own way", async () => {
    await script("Try tulips", bash("echo tulips >> poem"), { text: "It has tulips." });
    await button(page, "Fork at step 1").click();
    await page.getByLabel("Message for the model").fill("Try tulips");
    await confirm(page, "Fork");
    await expect(page.getByText("It has tulips.")).toBeVisible();
    await expect(page.locator(".row.call .call-head pre")).toHaveText(["$ echo roses > poem", "$ echo tulips >> poem"]);
  });

  await test.step("the tree has every generation, and compares two", async () => {
    const child = page.url().split("/").at(-1) ?? "";
    await tab(page, "Forks");
    const grandchild = await tenant.run("session", "fork", child);
    await expect(page.locator(".tree .tree .tree")).toContainText(grandchild.slice(0, 8));
    await page.getByRole("link", { name: `Compare with ${id.slice(0, 8)}` }).click();
    await expect(page.locator(".side")).toHaveText([/It has tulips/, /It has two lines/]);
    await page.getByRole("link", { name: "Changes" }).click();
    await expect(page.locator(".side .hunks")).toHaveText([/roses.*tulips/, /roses.*violets/]);
    await page.getByRole("link", { name: "Timelines" }).click();
    await expect(page.locator(".side")).toHaveText([/It has tulips/, /It has two lines/]);
  });

  await test.step("a named snapshot starts a new task", async () => {
    await page.goto(`/sessions/${id}`);
    await button(page, "Snapshot").click();
    await page.getByLabel("Name").fill("two-lines");
    await confirm(page, "Take it");
    await go(page, "Snapshots");
    await page.getByRole("link", { name: "New task from two-lines" }).click();
    await script("Read it", bash("cat poem"), { text: "Read." });
    await page.getByLabel("Task", { exact: true }).fill("Read it");
    await page.getByLabel("Model", { exact: true }).fill("anthropic:scripted");
    await page.getByLabel("Model key").selectOption("model");
    await button(page, "Start the task").click();
    await expect(call(page, "cat poem")).toContainText("violets");
    await go(page, "Snapshots");
    await button(page, "Delete two-lines").click();
    await confirm(page, "Delete");
    await expect(page.getByText("No snapshots")).toBeVisible();
  });
});

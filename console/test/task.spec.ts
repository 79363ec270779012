import { readFileSync } from "node:fs";
import { bash, button, call, confirm, edit, expect, go, script, tab, test, write } from "./fixtures";

test("a task, from its form to its patch", async ({ page, tenant }) => {
  write("app/answer.txt", "The answer is 41.\n");
  write("app/run.sh", "#!/bin/sh\nfind . -type f | sort | xargs\n");
  write("app/.gitignore", "\uFEFF.env\r\n*.log\r\nbuild/\r\n");
  write("app/logs/.gitignore", "!kept.log\n");
  for (const name of [".env", ".git/config", "build/out", "logs/kept.log", "logs/other.log"]) {
    write(`app/${name}`, "x\n");
  }
  await script(
    "Correct the answer",
    { ...bash("./run.sh; curl -sS https://docs.example.com/answer", "I'll **look** it up."), thinking: "Where is it?" },
    edit({ command: "str_replace", path: "/workspace/answer.txt", old_str: "41", new_str: "42" }),
    bash("curl -sS https://forbidden.example.com/"),
    bash("curl -sS https://review.example.com/changes", "It needs a review."),
    { text: "The answer is corrected." },
  );
  await tenant.signIn(page);

  await test.step("the form keeps what was typed when the daemon refuses it", async () => {
    await page.getByRole("link", { name: "New task" }).click();
    await page.getByLabel("Task", { exact: true }).fill("Correct the answer");
    await page.getByLabel("Model", { exact: true }).fill("anthropic:scripted");
    await page.getByLabel("Model key").selectOption("model");
    await page.getByLabel("Folder").setInputFiles("app");
    await expect(page.getByText(/5 files, .* 4 left out/)).toBeVisible();
    await page.getByLabel("Allowed hosts").fill("https://docs.example.com/");
    await page.getByLabel("Hosts to ask about").fill("review.example.com");
    await button(page, "Start the task").click();
    await expect(page.getByRole("alert")).toContainText("this is a URL, not a host");
    await page.getByLabel("Allowed hosts").fill("docs.example.com, other.example.com\n");
    await button(page, "Start the task").click();
    await expect(page).toHaveURL(/\/sessions\/\w+$/);
  });

  await test.step("each call has its output and its requests", async () => {
    await expect(page).toHaveTitle("(1) Correct the answer · Glovebox");
    await expect(page.locator(".row.process")).toHaveCount(0);
    await expect(page.locator(".row.writing")).toBeEmpty();
    await expect(page.locator(".markdown strong")).toHaveText("look");
    await expect(call(page, "run.sh")).toContainText(
      "./.gitignore ./answer.txt ./logs/.gitignore ./logs/kept.log ./run.sh",
    );
    await expect(call(page, "run.sh").getByRole("listitem")).toHaveText([/^allowedGET docs.example.com\/answer200/]);
    await expect(call(page, "edit /workspace/answer.txt").locator(".added")).toHaveText("+42");
    await expect(call(page, "forbidden").getByRole("listitem")).toHaveText([
      /^deniedforbidden.*{host: forbidden.example.com}/,
    ]);
  });

  await test.step("the inbox has the host and the step, and lets the request through", async () => {
    await go(page, "Approvals");
    const waiting = page.getByRole("article");
    await expect(waiting).toContainText(/It needs a review.*curl -sS https:.*review.example.com:443/);
    await button(waiting, "Allow once").click();
    await expect(page.getByText("Nothing is waiting")).toBeVisible();
    await expect(page).toHaveTitle("Approvals · Glovebox");
    await go(page, "Sessions");
    await expect(page.getByRole("row").last()).toContainText(/Correct the answer.*running finished[\d.]+K?\$\d/);
    await page.getByRole("link", { name: "Correct the answer" }).click();
    await expect(call(page, "review")).toContainText(/The answer is 42.*approved.*allowed/);
  });

  await test.step("a denial's rule can be added, and a follow-up then gets through", async () => {
    await tab(page, "Policy");
    await button(page, "Add the rule").click();
    await confirm(page, "Add the rule");
    await expect(page.getByText("The policy allows this now")).toBeVisible();
    await tab(page, "Timeline");
    await script("Try again", bash("curl -sS https://forbidden.example.com/again; sleep 3000"));
    await page.getByLabel("Follow-up").fill("Try again");
    await page.keyboard.press("Enter");
    await expect(call(page, "/again")).toContainText("The answer is 42.");
    await button(page, "Interrupt").click();
    await expect(page.locator(".row.end").last()).toContainText("interrupted");
  });

  await test.step("the changes are a diff, and a patch to download", async () => {
    await tab(page, "Changes");
    await expect(page.locator(".file-change")).toHaveText([
      /answer.txt modified \+1 −1.*-The answer is 41.*\+The answer is 42/,
    ]);
    const [patch] = await Promise.all([page.waitForEvent("download"), button(page, "Download the patch").click()]);
    const id = await tenant.run("session", "list", "-q");
    expect(readFileSync(await patch.path(), "utf8").trim()).toBe(await tenant.run("session", "diff", id));
  });
});

import { readFileSync } from "node:fs";
import { button, call, confirm, expect, script, tab, test, write } from "./fixtures";

test("the list is live, and can be searched and filtered", async ({ page, tenant }) => {
  await tenant.signIn(page);
  const titles = page.getByRole("table").getByRole("link");
  const first = await tenant.session("", "--label", "team=web");
  await tenant.task(first, "Paint the shed", { text: "Done." });
  const second = await tenant.session();
  await tenant.task(second, "Mend the fence", { text: "Done." });
  await expect(titles).toHaveText(["Mend the fence", "Paint the shed"]);
  await page.getByRole("searchbox").fill("SHED paint");
  await expect(titles).toHaveText(["Paint the shed"]);
  await page.getByRole("searchbox").fill("team=mobile");
  await page.getByRole("link", { name: "Clear the filters" }).click();
  await page.getByLabel("State").selectOption("ended");
  await expect(page.getByText("No session matches")).toBeVisible();
  await tenant.run("session", "kill", second);
  await expect(titles).toHaveText(["Mend the fence"]);
  await page.reload();
  await expect(titles).toHaveText(["Mend the fence"]);
});

test("a session's files, terminal, ports, plots and life", async ({ page, context, tenant }) => {
  const id = await tenant.session("network: {allow: [docs.example.com]}");
  await tenant.sh(
    id,
    "mkdir site; echo 'A page of the guest.' > site/index.html; head -c 300000 /dev/urandom > site/noise",
  );
  await tenant.signIn(page);
  await page.goto(`/sessions/${id}`);

  await test.step("files", async () => {
    await tab(page, "Files");
    await page.getByRole("link", { name: "site" }).click();
    await button(page, "Upload").click();
    await page.getByRole("dialog").getByLabel("Files").setInputFiles(write("notes & more.txt", "uploaded\n"));
    await confirm(page, "Upload");
    await page.getByRole("link", { name: "notes & more.txt" }).click();
    await page.reload();
    await expect(page.locator("pre")).toHaveText("uploaded");
    await page.goBack();
    await button(page, "Delete /workspace/site/notes & more.txt").click();
    await confirm(page, "Delete");
    await expect(page.getByRole("table").getByRole("link")).toHaveText(["index.html", "noise"]);
    await page.getByRole("link", { name: "noise" }).click();
    await expect(page.getByText("This file is not text")).toBeVisible();
    const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Download").click()]);
    expect(readFileSync(await file.path()).toString("base64")).toBe(await tenant.sh(id, "base64 -w0 site/noise"));
    await page.goto(`/sessions/${id}/files?path=/missing`);
    await expect(page.getByRole("alert")).toContainText("no such file");
  });

  await test.step("a terminal, which outlasts a reload", async () => {
    const screen = page.locator(".xterm-rows");
    await tab(page, "Terminal");
    await button(page, "New shell").click();
    await expect(screen).toContainText("$");
    await page.keyboard.type(
      "printf '\\e[38;2;250;200;0m%s\\e[m\\n' $((6*7))x$COLUMNS; python3 -m http.server -d site 8000\n",
    );
    await expect(screen).toContainText(/42x1\d\d.*Serving HTTP/);
    await expect(screen.getByText(/^42x/)).toHaveCSS("color", "rgb(250, 200, 0)");
    await page.reload();
    await expect(screen).toContainText("Serving HTTP");
    await page.keyboard.press("Control+]");
    await page.keyboard.press("Tab");
    await expect(page.getByLabel("For a screen reader")).toBeFocused();
  });

  await test.step("a link to a port", async () => {
    await tab(page, "Ports");
    await button(page, "New link").click();
    await page.getByRole("spinbutton").fill("8000");
    await confirm(page, "Make the link");
    const [opened] = await Promise.all([
      context.waitForEvent("page"),
      page.getByRole("link", { name: `8000-${id}` }).click(),
    ]);
    await expect(opened.locator("body")).toHaveText("A page of the guest.");
    expect(await opened.evaluate(() => window.opener)).toBeNull();
    await button(page, "Delete port 8000").click();
    await confirm(page, "Delete");
    expect((await opened.reload())?.ok()).toBe(false);
    await opened.close();
  });

  await test.step("plots follow the guest's work", async () => {
    await tab(page, "Resources");
    await expect(page.getByRole("figure", { name: "Memory" })).toContainText(/[1-9][\d.]* MiB/);
    const work = tenant.sh(id, "for i in $(seq 40); do curl -s https://docs.example.com/; done");
    await expect(page.getByRole("figure", { name: "CPU" })).toContainText(/[1-9]\d+% of one core/);
    await expect(page.getByRole("figure", { name: "Network" })).toContainText(/[1-9][\d.]* (Ki)?B\/s received/);
    await work;
  });

  await test.step("the model's text comes as it is written", async () => {
    await tab(page, "Timeline");
    await script("Think aloud", { text: "Half of a thought", hangs: true });
    await button(page, "Start a task").click();
    await page.getByLabel("Task", { exact: true }).fill("Think aloud");
    await page.getByLabel("Model", { exact: true }).fill("anthropic:scripted");
    await page.getByLabel("Model key").selectOption("model");
    await confirm(page, "Start the task");
    await expect(page.locator(".row.writing")).toContainText("Half of a");
    await button(page, "Interrupt").click();
    await expect(page.locator(".row.writing")).toBeEmpty();
  });

  await test.step("the policy can be edited", async () => {
    await tab(page, "Policy");
    await button(page, "Edit").click();
    await page.getByRole("textbox", { name: "Policy" }).fill("version: 1\nnetwork:\n  alow: []\n");
    await button(page, "Save").click();
    await expect(page.getByRole("alert")).toContainText("alow");
    await page.getByRole("textbox", { name: "Policy" }).fill("version: 1\n# nothing\n");
    await confirm(page, "Save");
    expect(await tenant.run("session", "policy", id)).toContain("# nothing");
  });

  await test.step("looking does not wake a paused session, and ending one asks first", async () => {
    await button(page, "Pause").click();
    await expect(button(page, "Resume")).toBeVisible();
    await tab(page, "Files");
    await button(page, "Wake it to look").click();
    await expect(page.getByRole("link", { name: "site" })).toBeVisible();
    await button(page, "End").click();
    await page.keyboard.press("Escape");
    expect(await tenant.run("session", "list", "-q")).toBe(id);
    await button(page, "End").click();
    await confirm(page, "End the session");
    await expect(page.getByText("This session has ended")).toBeVisible();
  });
});

test("each kind of change has its own lines", async ({ page, tenant }) => {
  for (const name of ["crlf", "gone", "link", "mode"]) {
    write(`kinds/${name}`, `${name}\n`);
  }
  const id = await tenant.session("", "--workspace", "kinds");
  await tenant.sh(
    id,
    String.raw`head -c 99 /dev/zero >binary; printf 'crlf\r\n' >crlf; : >empty; rm gone; ln -sf mode link; chmod +x mode
    echo one >"$(printf 'odd\376')"; printf 'two\rdiff --git a/x b/x\n@@ -1 +1 @@' >"$(printf 'odd\377')"`,
  );
  await tenant.signIn(page);
  await page.goto(`/sessions/${id}/changes`);
  await expect(page.locator(".file-change")).toHaveText([
    "binary added binary",
    "crlf modified +1 −11-crlf1+crlf␍",
    "empty added +0 −0",
    "gone deleted +0 −11-gone",
    /^link modified \+1 −11-link⋯1\+mode/,
    "mode modified +0 −0",
    "odd\uFFFD added +1 −01+one",
    /^odd\uFFFD added \+2 −01\+two␍diff --git a\/x b\/x2\+@@ -1 \+1 @@/,
  ]);
  await tenant.sh(id, "head -c 8M /dev/urandom >large");
  await button(page, "Refresh").click();
  await expect(page.getByRole("main")).toContainText(/Only the files are listed.*large added binary/);
});

test("a task from an image and a replay that was saved as UTF-16", async ({ page, tenant }) => {
  await tenant.signIn(page);
  await page.goto("/images");
  await page.getByRole("link", { name: "New task from docker" }).click();
  await page.getByLabel("Task", { exact: true }).fill("Replay it");
  await page.getByLabel("Model", { exact: true }).fill("replay:");
  const replay = "\uFEFFversion: 1\r\nturns:\r\n  - bash: command -v dockerd\r\n";
  await page.getByLabel("Replay file").setInputFiles(write("steps.yaml", Buffer.from(replay, "utf16le")));
  await button(page, "Start the task").click();
  await expect(call(page, "command -v")).toContainText("bin/dockerd");
});

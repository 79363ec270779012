import type { Page } from "@playwright/test";
import { bash, button, call, expect, go, tab, test, write } from "./fixtures";

const markup = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>`;
const override = "\u202Etxt.exe\u2066";
const escapes = "\u001b]0;owned\u0007\u001b[2J";

/** The markup is there as text, and nothing in the page hides or reorders other text. */
async function expectInert(page: Page, text = "<img src=x"): Promise<void> {
  await expect(page.getByRole("main")).toContainText(text);
  await expect(page.getByRole("main")).toContainText("⟨U+202E⟩txt.exe⟨U+2066⟩");
  await expect(page.locator("main :is(img, script, iframe), [onerror], [href^=javascript]")).toHaveCount(0);
  expect(await page.evaluate(() => document.title + document.body.textContent?.replace(/[\n\t]/g, ""))).not.toMatch(
    /[\p{Cc}\p{Cf}]/u,
  );
  await expect(page).toHaveTitle(/Glovebox$/);
}

test("what a guest, a model or a tenant wrote stays text", async ({ page, tenant }) => {
  const name = `<img src=x>${override}${escapes}\n`;
  write("hostile/README", "\n");
  const policy = "network: {allow: [docs.example.com]}\ntools: {ask: [{tool: bash, match: 'true*'}]}";
  const id = await tenant.session(policy, "--workspace", "hostile", "--label", `note=<img src=x>${override}`);
  const bytesOf = (text: string) => `"$(echo ${Buffer.from(text).toString("base64")} | base64 -d)"`;
  const markdown = [
    markup,
    "![leak](http://127.0.0.1:9/leak.png) ![own](/assets/leak.png)",
    "[innocent](https://forbidden.example.com/?secret) [run](javascript:alert(1)) [own](/keys)",
    "&#x202E;txt.exe&#x2066;",
  ].join("\n\n");
  await tenant.task(
    id,
    `${override} ${markup}`,
    { text: `${">".repeat(7000)} deep`, calls: [{ tool: "<img src=x>", input: "{}" }] },
    bash(`echo ${bytesOf(markup + override + escapes)} | tee ${bytesOf(`${name}.txt`)}`),
    bash(
      `curl -s -H ${bytesOf(`Host: <b>${override}`)} https://docs.example.com/; curl -sg 'https://docs.example.com/<b>path</b>'; python3 -c 'import socket; socket.socket(type=2).sendto(b"12\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0\\6<b>\\xe2\\x80\\xae\\3com\\0\\0\\1\\0\\1", (open("/etc/resolv.conf").read().split("nameserver")[1].split()[0], 53))'; sleep 1`,
    ),
    bash(`true ${markup.replaceAll(/[<>]/g, "\\$&")} '<img src=x> ${override}${escapes}'`, markdown),
    { text: "Done." },
  );
  await tenant.signIn(page);
  await expectInert(page);

  await go(page, "Approvals");
  await expect(page.locator(".question pre")).toContainText("␛]0;owned␇␛[2J");
  await expect(page.locator(".markdown")).toContainText("[picture not loaded: leak http://127.0.0.1:9/leak.png]");
  await expect(page.locator(".markdown a")).toHaveText(["https://forbidden.example.com/?secret"]);
  await expectInert(page);

  await page.getByRole("link", { name: "See it in the timeline" }).click();
  await expect(call(page, "curl").getByRole("list")).toContainText(/denied.*<b>/);
  await expectInert(page);
  await button(page, "Deny").click();
  await expect(call(page, "$ true")).toContainText("refused");
  await page.getByRole("searchbox").fill("deep");
  await expect(page.locator(".row.turn")).toHaveText([/deep/]);

  await tab(page, "Changes");
  await expect(page.locator(".added")).toContainText(markup);
  await expectInert(page);
  await tab(page, "Files");
  await expectInert(page, "␊.txt");
  await page.getByRole("table").getByRole("link", { name: "txt.exe" }).click();
  await expectInert(page, markup);
  await tab(page, "Policy");
  await expect(page.getByRole("list")).toContainText("<b>");
  await expectInert(page);

  await test.step("escape sequences stay inside the terminal", async () => {
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await page.evaluate(() => navigator.clipboard.writeText("mine"));
    await tab(page, "Terminal");
    await button(page, "New shell").click();
    const screen = page.locator(".xterm-rows");
    await expect(screen).toContainText("$");
    await page.keyboard.type(
      "cat ./*.txt; printf '\\e]52;c;b3duZWQ=\\a\\e]8;;https://forbidden.example.com\\aCLICK%s\\e]8;;\\a\\n' ME\n",
    );
    let asked = false;
    page.on("dialog", (dialog) => {
      asked = true;
      return dialog.dismiss();
    });
    await screen.getByText("CLICKME").click({ force: true });
    expect({ asked, clipboard: await page.evaluate(() => navigator.clipboard.readText()) }).toEqual({
      asked: false,
      clipboard: "mine",
    });
    await expect(page).toHaveTitle(/Glovebox$/);
  });
});

test("the policy stops what a bug would let through", async ({ browser, tenant, baseURL }) => {
  const page = await browser.newPage({ baseURL });
  await tenant.signIn(page);
  const refused = await page.evaluate(async () => {
    const directives = new Set<string>();
    addEventListener("securitypolicyviolation", (event) => directives.add(event.effectiveDirective));
    const add = (tag: string, fields: object) =>
      document.body.append(Object.assign(document.createElement(tag), fields));
    const elsewhere = "http://127.0.0.1:7075/";
    for (const attempt of [
      () => add("div", { innerHTML: "<b>" }),
      () => add("img", { src: elsewhere }),
      () => add("iframe", { src: elsewhere }),
      () => add("style", { textContent: "* { color: red }" }),
      () => fetch(elsewhere),
    ]) {
      await Promise.resolve()
        .then<unknown>(attempt)
        .catch(() => {});
    }
    while (directives.size < 5) {
      await new Promise(requestAnimationFrame);
    }
    return [...directives].sort();
  });
  expect(refused).toEqual(["connect-src", "frame-src", "img-src", "require-trusted-types-for", "style-src-elem"]);
  await page.close();
});

test("a guest's page can neither frame the console nor call as its viewer", async ({
  page,
  context,
  tenant,
  baseURL,
}) => {
  const id = await tenant.session(
    "",
    "--start-cmd",
    "python3 -m http.server 8000",
    "--ready-cmd",
    "curl -s localhost:8000",
  );
  await tenant.signIn(page);
  const half = await page.evaluate(() => localStorage.getItem("glovebox.signIn"));
  const guest = await context.newPage();
  const statuses: number[] = [];
  await guest.goto(await tenant.run("session", "expose", id, "8000"));
  // Even with the page's half, which it has no way to read.
  for (const credentials of ["include", "omit"] as const) {
    const status = await guest.evaluate(
      ({ url, half, credentials, sessionId }) =>
        fetch(`${url}/glovebox.v1.SessionService/KillSession`, {
          method: "POST",
          credentials,
          headers: { Authorization: `Bearer ${half}`, "Content-Type": "application/json" },
          body: JSON.stringify({ sessionId }),
        }).then(
          (reply) => reply.status,
          () => 0,
        ),
      { url: baseURL, half, credentials, sessionId: id },
    );
    statuses.push(status);
  }
  expect(statuses).toEqual([0, 401]);
  expect(await tenant.run("session", "list", "-q")).toBe(id);

  const refusal = guest.waitForEvent("console", (line) => line.text().includes("frame-ancestors"));
  await guest.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    baseURL,
  );
  await refusal;
  await expect(guest.frameLocator("iframe").locator("#root")).toHaveCount(0);
});

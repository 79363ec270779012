import { bash, button, edit, expect, inspect, test, write } from "./fixtures";

test("every view is accessible, and fits a phone", async ({ page, tenant }) => {
  test.slow();
  write("shop/prices.py", "def total(prices, discount):\n    return sum(prices) - discount\n");
  const policy = "network:\n  allow: [docs.example.com]\n  ask: [review.example.com]\n";
  const id = await tenant.session(policy, "--workspace", "shop", "--label", "team=billing");
  await tenant.task(
    id,
    "Make the discount a percentage",
    bash(
      "curl -sS https://docs.example.com/pricing; seq 30",
      "I'll read the rules:\n\n- the `discount`\n- its **unit**",
    ),
    edit({
      command: "str_replace",
      path: "/workspace/prices.py",
      old_str: "- discount",
      new_str: "* (100 - discount) // 100",
    }),
    bash("curl -sS https://forbidden.example.com/upload"),
    bash("curl -sS -T prices.py https://review.example.com/changes", "It is ready for review."),
  );
  await page.goto("/");
  await expect(page.getByLabel("API key")).toBeVisible();
  await inspect(page, "sign-in");
  await tenant.signIn(page);
  await expect(page).toHaveTitle(/^\(1\)/);
  const fork = await tenant.run("session", "fork", id, "--step", "1", "--hold", "--label", "try=2");
  await tenant.run("session", "snapshot", fork, "--name", "before-the-fix");
  await tenant.run("session", "expose", id, "8000");

  for (const [name, path, sign] of [
    ["sessions", "/", "fork of"],
    ["new", "/new", "Start from"],
    ["timeline", `/sessions/${id}`, "Allow once"],
    ["changes", `/sessions/${id}/changes`, "prices.py"],
    ["files", `/sessions/${id}/files?path=/var`, "cache"],
    ["file", `/sessions/${id}/files?path=/workspace/prices.py`, "def total"],
    ["ports", `/sessions/${id}/ports`, "port 8000"],
    ["resources", `/sessions/${id}/resources`, "% of one core"],
    ["forks", `/sessions/${id}/forks`, "Compare"],
    ["policy", `/sessions/${id}/policy`, "Add the rule"],
    ["compare", `/compare/${id}/${fork}`, "Allow once"],
    ["approvals", "/approvals", "It is ready"],
    ["images", "/images", "No builds"],
    ["snapshots", "/snapshots", "before-the-fix"],
    ["secrets", "/secrets", "Replace"],
    ["keys", "/keys", "yours"],
    ["usage", "/usage", "anthropic:scripted"],
    ["error", "/sessions/missing", "There is no session"],
  ]) {
    await page.goto(path ?? "");
    await expect(page.getByRole("main")).toContainText(sign ?? "");
    for (const current of await page.locator("nav [aria-current]").all()) {
      await expect(current).toBeInViewport();
    }
    await inspect(page, name ?? "");
  }
  await page.goto(`/sessions/${id}/terminal`);
  await button(page, "New shell").click();
  await expect(page.locator(".xterm-rows")).toContainText("$");
  await page.keyboard.type("ls --color /\n");
  await expect(page.locator(".xterm-rows")).toContainText("usr");
  await inspect(page, "terminal");
  await button(page, "Fork").click();
  await inspect(page, "dialog");
});

test("the keyboard alone reaches an approval, and a chosen theme stays", async ({ page, tenant }) => {
  const id = await tenant.session("tools: {ask: [{tool: bash, match: '*'}]}");
  await tenant.task(id, "Ask first", bash("true"), { text: "Done." });
  await tenant.signIn(page);
  const press = async (name: string) => {
    const focused = () =>
      page.evaluate(() => document.activeElement?.ariaLabel ?? document.activeElement?.textContent?.trim());
    for (let presses = 0; (await focused()) !== name; presses++) {
      expect(presses).toBeLessThan(40);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  };
  await expect(page).toHaveTitle(/^\(1\)/);
  await press("Approvals 1");
  await press("Switch to the dark theme");
  await expect(button(page, "Allow once")).toBeEnabled();
  await press("Allow once");
  await expect(page.getByText("Nothing is waiting")).toBeVisible();
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
});

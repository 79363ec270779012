import { bash, button, call, control, expect, tab, test } from "./fixtures";

test("the page carries on through a restart of the daemon", async ({ page, context, tenant }) => {
  const id = await tenant.session("tools: {ask: [{tool: bash, match: 'echo*'}]}");
  await tenant.task(id, "Outlast it", bash("until [ -e go ]; do sleep 0.2; done"), bash("echo after"), {
    text: "Outlasted.",
  });
  await tenant.signIn(page);
  await page.goto(`/sessions/${id}`);
  await expect(call(page, "until")).toBeVisible();
  const other = await context.newPage();
  await other.goto(page.url());
  await tab(other, "Terminal");
  await button(other, "New shell").click();
  await expect(other.locator(".xterm-rows")).toContainText("$");
  await other.keyboard.type("echo $((6*7))\n");
  await expect(other.locator(".xterm-rows")).toContainText("42");

  await control("/stop");
  await expect(page.getByText("The daemon is not answering")).toBeVisible();
  await other.keyboard.type("touch go; echo $((7*8))\n");
  await page.getByLabel("Follow-up").fill("A draft");
  await control("/start");

  await expect(page.getByText("The daemon is not answering")).toBeHidden();
  await expect(other.locator(".xterm-rows")).toHaveText(/^[^4]*42[^4]*56[^4]*$/);
  await expect(other).toHaveTitle(/^\(1\)/);
  await button(page, "Allow once").click();
  await expect(page.getByText("Outlasted.")).toBeVisible();
  await expect(page.locator(".row.call")).toHaveCount(2);
  await expect(page.getByLabel("Follow-up")).toHaveValue("A draft");
});

test("many tabs share one stream", async ({ page, context, tenant }) => {
  await tenant.signIn(page);
  for (let i = 0; i < 8; i++) {
    const another = await context.newPage();
    await another.goto("/");
    await expect(another.getByText("No sessions yet")).toBeVisible();
  }
});

test("a journal of 100,000 events has few rows in the document", async ({ page, tenant }) => {
  const id = await tenant.session();
  await control(`/fill?session=${id}&events=100000`);
  await tenant.signIn(page);
  await page.goto(`/sessions/${id}`);
  await expect(call(page, "/19999")).toBeInViewport();
  await tenant.sh(id, "echo the newest");
  await expect(page.getByText("echo the newest")).toBeInViewport();
  expect(await page.locator(".row").count()).toBeLessThan(60);

  await page.getByRole("region", { name: `Timeline of ${id}` }).press("Home");
  await expect(page.getByText("This is turn 0.")).toBeInViewport();
  await tenant.sh(id, "echo one more");
  await button(page, "Latest").click();
  await expect(page.getByText("echo one more")).toBeInViewport();
  await page.getByRole("searchbox").fill("page 12345");
  await expect(page.locator(".row.call")).toHaveText([/docs.example.com\/12345/]);
});

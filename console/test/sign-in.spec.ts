import { button, callAsPage, confirm, expect, go, test } from "./fixtures";

const list = "SessionService/ListSessions";

test("a link works once, and leaves a cookie that no script reads", async ({ page, context, tenant, browser }) => {
  const link = await tenant.run("console");
  await page.goto(link);
  await expect(page.getByText("No sessions yet")).toBeVisible();
  await expect(page).toHaveURL("/");
  expect(await context.cookies()).toMatchObject([{ httpOnly: true, sameSite: "Strict" }]);
  expect(await page.evaluate(() => document.cookie)).toBe("");

  const second = await browser.newPage();
  await second.goto(link);
  await expect(second.getByRole("alert")).toContainText("This link has been used");
  await second.close();

  await page.goto(await tenant.run("console", "--scope", "read"));
  await button(page, "Use the link").click();
  await expect(page.getByText("read key")).toBeVisible();
});

test("a pasted key works, and the sign-in ends with it", async ({ page, tenant }) => {
  const key = await tenant.run("key", "create", "--scope", "administer", "--label", "pasted");
  await page.goto("/usage");
  await page.getByLabel("API key").fill(`${key}0`);
  await button(page, "Sign in").click();
  await expect(page.getByRole("alert")).toContainText("unknown, expired or revoked");
  await page.getByLabel("API key").fill(`  ${key} `);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "Usage" })).toBeVisible();
  expect(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).not.toContain(key);

  await go(page, "Keys");
  await button(page, "Revoke pasted").click();
  await confirm(page, "Revoke");
  await expect(page.getByText("Your sign-in has ended")).toBeVisible();
  expect(await callAsPage(page, list, {})).toBe(401);
});

test("a call needs both halves of a sign-in, from the console's own origin", async ({
  page,
  context,
  tenant,
  request,
  baseURL,
}) => {
  await tenant.signIn(page);
  const [cookie] = await context.cookies();
  const both = {
    Cookie: `${cookie?.name}=${cookie?.value}`,
    Authorization: `Bearer ${await page.evaluate(() => localStorage.getItem("glovebox.signIn"))}`,
  };
  const status = async (headers: Record<string, string>) =>
    (await request.post(`/glovebox.v1.${list}`, { headers, data: {} })).status();
  expect(await status({ ...both, Origin: `${baseURL}` })).toBe(200);
  expect(await status({ Cookie: both.Cookie })).toBe(401);
  expect(await status({ Authorization: both.Authorization })).toBe(401);
  expect(await status({ ...both, Origin: "http://127.0.0.1:8000" })).toBe(401);
  expect(await status({ ...both, "Sec-Fetch-Site": "same-site" })).toBe(401);
  const foreign = { headers: { Origin: "http://127.0.0.1:8000" }, data: await tenant.run("key", "create") };
  expect((await request.post("/console/sign-in", foreign)).status()).toBe(403);

  await button(page, "Sign out").click();
  await expect(page.getByLabel("API key")).toBeVisible();
  expect(await context.cookies()).toEqual([]);
  expect(await status(both)).toBe(401);
});

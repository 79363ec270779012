import { bash, button, callAsPage, expect, Tenant, test } from "./fixtures";

test("a person sees and does what their key allows", async ({ page, context, tenant }) => {
  const id = await tenant.session("network: {ask: [review.example.com]}");
  await tenant.task(id, "Ask for a review", bash("curl forbidden.example.com; curl review.example.com"), {
    text: "Asked.",
  });
  await expect.poll(() => tenant.run("approval", "list", "--json")).toContain("review.example.com");
  const approvalId = JSON.parse(await tenant.run("approval", "list", "--json")).approvals[0].id;
  const become = async (link: string) => {
    await context.clearCookies();
    await page.goto("/sign-in");
    await page.evaluate(() => localStorage.clear());
    await page.goto("about:blank");
    await page.goto(link);
    await expect(page.getByRole("navigation", { name: "Main" })).toBeVisible();
  };
  const places = page.getByRole("navigation", { name: "Main" }).getByRole("link");
  const approve = () => callAsPage(page, "ApprovalService/AnswerApproval", { approvalId, allow: true });
  const widen = () =>
    callAsPage(page, "SessionService/UpdatePolicy", { sessionId: id, policy: "version: 1\nnetwork: {public: true}" });

  await test.step("a key that reads is offered nothing else, and is refused if it tries", async () => {
    await become(await tenant.run("console", "--scope", "read"));
    await expect(places).toHaveText(
      ["Sessions", "Approvals 1", "Images", "Snapshots", "Usage"].map((name) => new RegExp(name)),
    );
    for (const [path, sign] of Object.entries({
      "/": "Ask for a review",
      "/new": "This key cannot start a session",
      "/approvals": "Answering takes a key with the approve scope",
      [`/sessions/${id}`]: "This rule would allow it",
      [`/sessions/${id}/files?path=/etc`]: "passwd",
      [`/sessions/${id}/ports`]: "No links",
      [`/sessions/${id}/policy`]: "This rule would allow it",
      [`/sessions/${id}/terminal`]: "This rule would allow it",
      "/snapshots?all=1": "step 0",
      "/images": "base",
    })) {
      await page.goto(path);
      await expect(page.getByRole("main")).toContainText(sign);
      await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
    }
    await page.goto("/keys");
    await expect(page.getByRole("alert")).toContainText("needs the administer scope");
    for (const method of [
      "SessionService/KillSession",
      "AgentService/InterruptTask",
      "ProcessService/StartProcess",
      "KeyService/CreateKey",
    ]) {
      expect(await callAsPage(page, method, { sessionId: id })).toBe(403);
    }
    expect(await callAsPage(page, "KeyService/CreateSignInLink", { scope: "SCOPE_ADMINISTER" })).toBe(400);
  });

  await test.step("a key that uses can neither approve nor widen", async () => {
    await become(await tenant.run("console", "--scope", "use"));
    await page.goto(`/sessions/${id}`);
    await expect(button(page, "Interrupt")).toBeVisible();
    await expect(page.getByRole("main")).toContainText(/Answering takes a key.*This rule would allow it/);
    await expect(page.getByRole("button", { name: /Allow|Deny|Add the rule/ })).toHaveCount(0);
    expect([await approve(), await widen()]).toEqual([403, 403]);
  });

  await test.step("another tenant sees nothing of it", async () => {
    await become(await (await new Tenant().create()).run("console"));
    await expect(page.getByText("No sessions yet")).toBeVisible();
    await page.goto("/approvals");
    await expect(page.getByText("Nothing is waiting")).toBeVisible();
    await page.goto(`/sessions/${id}`);
    await expect(page.getByRole("alert")).toContainText("There is no session");
    expect([await approve(), await widen()]).toEqual([404, 404]);
  });

  await test.step("a key for one session opens at that session, and can answer for it", async () => {
    await become(
      await tenant.runWith(
        { key: await tenant.run("key", "create", "--scope", "approve", "--session", id) },
        "console",
      ),
    );
    await expect(page).toHaveURL(`/sessions/${id}`);
    await expect(places).toHaveCount(2);
    await button(page, "Allow for the session").click();
    await expect(page.getByText("Asked.")).toBeVisible();
  });
});

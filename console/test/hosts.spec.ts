import { button, expect, go, inspect, Tenant, test } from "./fixtures";

test("the default tenant sees the hosts, and no other does", async ({ page, tenant }) => {
  await tenant.session();
  await tenant.signIn(page);
  await expect(page.getByRole("link", { name: "Hosts" })).toBeHidden();
  await page.goto("/hosts");
  await expect(page.getByRole("alert")).toContainText("Only the operator");
  await button(page, "Sign out").click();
  await expect(page.getByLabel("API key")).toBeVisible();

  const operator = Object.assign(new Tenant(), { name: "" });
  await operator.signIn(page);
  await go(page, "Hosts");
  const row = page.getByRole("row").last();
  await expect(row).toHaveText(/^host.*ready 11 of \d+512 MiB of /);
  await operator.run("host", "cordon", "host");
  await expect(row).toContainText("cordoned by operator");
  await inspect(page, "hosts");
});

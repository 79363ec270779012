import { button, confirm, expect, go, test, write } from "./fixtures";

test("builds keep their logs, without their secrets", async ({ page, tenant }) => {
  test.slow();
  const key = await tenant.run("key", "create", "--scope", "administer");
  const build = (name: string, dockerfile: string) => {
    write("context/Dockerfile", dockerfile);
    return tenant.runWith(
      { key },
      "image",
      "build",
      "-t",
      name,
      "--disk",
      "4G",
      "--secret",
      `id=token,src=${write("token", "hunter2\n")}`,
      "context",
    );
  };
  await tenant.signIn(page);
  await go(page, "Images");
  await expect(page.getByText("No builds")).toBeVisible();
  const builds = page.getByRole("table", { name: "Builds" });

  const building = build("app", "FROM scratch\nCOPY Dockerfile /\n");
  await builds.getByRole("link", { name: "app" }).click();
  await expect(page.getByText("building", { exact: true })).toBeVisible();
  await building;
  await expect(page.getByRole("main")).toContainText(/built.*COPY Dockerfile/s);

  await expect(build("broken", "FROM scratch\nCOPY hunter2 /\n")).rejects.toThrow("hunter2");
  await go(page, "Images");
  await builds.getByRole("link", { name: "broken" }).click();
  await expect(page.getByRole("alert")).toContainText("The build failed");
  await expect(page.locator("pre")).toContainText('"/****": not found');

  await go(page, "Images");
  await button(page, "Delete app").click();
  await confirm(page, "Delete");
  await expect(page.getByRole("table", { name: "Images" })).not.toContainText("this tenant");
});

// A benchmark: go test -run '^$' -bench ConsoleTimeline -benchtime 1x ./test/e2e
import { call, control, expect, test } from "./fixtures";

test("the timeline at 100,000 events, against 1,000", async ({ page, tenant }) => {
  await tenant.signIn(page);
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable");
  const busyMs = async (work: () => Promise<unknown>) => {
    const read = async () =>
      (await devtools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration")?.value ?? 0;
    const before = await read();
    await work();
    return ((await read()) - before) * 1000;
  };
  const measure = async (events: number) => {
    const id = await tenant.session();
    await control(`/fill?session=${id}&events=${events}`);
    const start = performance.now();
    await page.goto(`/sessions/${id}`);
    await expect(call(page, `/${events / 5 - 1}`)).toBeInViewport();
    const open = performance.now() - start;
    const commands = 20;
    const follow = await busyMs(async () => {
      for (let i = 0; i < commands; i++) {
        await tenant.sh(id, `echo number-${i}.`);
        await expect(page.getByText(`number-${i}.`)).toBeInViewport();
      }
    });
    const screens = 40;
    await page.mouse.move(700, 400);
    const scroll = await busyMs(async () => {
      for (let i = 0; i < screens; i++) {
        await page.mouse.wheel(0, -600);
        await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
      }
    });
    return { "to open": open, "for a new command": follow / commands, "to scroll a screen": scroll / screens };
  };
  const [short, long] = [await measure(1000), await measure(100_000)];
  for (const name of Object.keys(short) as (keyof typeof short)[]) {
    console.log(
      `ms ${name}: ${short[name].toFixed(0)} and ${long[name].toFixed(0)}, a ratio of ${(long[name] / short[name]).toFixed(2)}`,
    );
  }
});

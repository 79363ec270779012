// Usage: node screenshot.ts FILE COMMAND...
// Goes through the demo that the command starts, and saves a picture of its timeline.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { chromium, expect as hastyExpect } from "@playwright/test";

const [path, program = "", ...args] = process.argv.slice(2);
const expect = hastyExpect.configure({ timeout: 120_000 });
const demo = spawn(program, args, { stdio: ["ignore", "pipe", "inherit"] });
const ended = once(demo, "exit");
try {
  const link = (await createInterface(demo.stdout)[Symbol.asyncIterator]().next()).value;
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 1056 }, reducedMotion: "reduce" });
    await page.goto(link);
    await page.getByRole("link", { name: "Make the tests pass" }).click();
    for (const text of ["Allow once", "This rule would allow it", "GET docs.example.com/pricing", "needs approval"]) {
      await expect(page.getByText(text)).toBeInViewport();
    }
    await page.screenshot({ path, caret: "initial" });
    await page.getByText("Allow once").click();
    await expect(page.getByText("Received for review.")).toBeVisible();
    await expect(page.getByText("both tests pass")).toBeVisible();
  } finally {
    await browser.close();
  }
} finally {
  demo.kill("SIGINT");
  process.exitCode = (await ended)[0];
}

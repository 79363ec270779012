// test/e2e/console_test.go runs these tests, with a daemon and the variables that they need.
import { defineConfig } from "@playwright/test";

const slowness = process.env.GLOVEBOX_TEST_LAB === "1" ? 10 : 1;

export default defineConfig({
  workers: 1,
  reporter: [["list", { printSteps: true }]],
  outputDir: process.env.OUTPUT_DIR,
  timeout: 600_000 * slowness,
  expect: { timeout: 60_000 * slowness },
  use: {
    baseURL: "http://127.0.0.1:7074",
    viewport: { width: 1280, height: 900 },
    actionTimeout: 60_000 * slowness,
    reducedMotion: "reduce",
    screenshot: "only-on-failure",
    launchOptions: { executablePath: process.env.CHROMIUM, timeout: 180_000 * slowness },
  },
});

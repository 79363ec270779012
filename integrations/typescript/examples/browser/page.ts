// A terminal and an upload in a session that your server made, with a key for that session alone.
// Bundle it with `esbuild --bundle --format=esm page.ts --outfile=page.js`, and serve it from any origin.
import { errorReason, Glovebox } from "glovebox-client";

const element = (id: string) => document.getElementById(id) as HTMLElement;
const input = (id: string) => element(id) as HTMLInputElement;

/** Handles an event, and shows the outcome. Whatever is shown is text, never markup. */
function showing(action: () => Promise<string>) {
  return async (event: Event) => {
    event.preventDefault();
    element("status").textContent = await action().catch((error) => `${errorReason(error) ?? "Failed"}: ${error}`);
  };
}

element("open").onsubmit = showing(async () => {
  const glovebox = new Glovebox({ url: input("url").value, apiKey: input("key").value });
  const session = glovebox.session(input("session").value);
  // A terminal emulator such as xterm.js would take these bytes as they are, and needs no TERM=dumb.
  const shell = await session.start(["sh"], { terminal: { rows: 24, columns: 80 }, env: { TERM: "dumb" } });

  element("type").onsubmit = showing(async () => {
    const line = input("line").value;
    input("line").value = "";
    await shell.write(`${line}\n`);
    return "";
  });
  input("file").onchange = showing(async () => {
    const file = input("file").files?.[0];
    const info = file && (await session.writeFile(file.name, file));
    return info ? `Wrote ${info.size} bytes to ${info.path}` : "";
  });

  const decoder = new TextDecoder();
  for await (const { data } of shell.output()) {
    element("screen").append(decoder.decode(data, { stream: true }));
  }
  return `The shell ended with status ${(await shell.wait()).code}`;
});

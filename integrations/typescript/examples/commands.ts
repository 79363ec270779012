// Runs commands, moves files and opens a terminal: `node commands.ts`, with GLOVEBOX_URL and GLOVEBOX_API_KEY set.
import { errorReason, Glovebox } from "glovebox-client";

const glovebox = new Glovebox({ url: process.env.GLOVEBOX_URL ?? "", apiKey: process.env.GLOVEBOX_API_KEY ?? "" });
const session = await glovebox.createSession({ lifetime: { seconds: 600n } });
try {
  await session.writeFile("names.txt", "lin\nada\n");
  const { stdout, exit } = await session.run("sort names.txt - | tee sorted.txt", { stdin: "grace\n" });
  console.log(`sort said ${JSON.stringify(stdout)}, with status ${exit.code}`);
  console.log(`sorted.txt has ${(await session.readFile("sorted.txt")).length} bytes`);

  const shell = await session.start(["sh"], { terminal: { rows: 24, columns: 80 } });
  await shell.resize({ rows: 40, columns: 120 });
  await shell.write("stty size; exit\n");
  for await (const { data } of shell.output()) {
    process.stdout.write(data);
  }

  await session.readFile("missing.txt").catch((error) => console.log(`missing.txt: ${errorReason(error)}`));
  console.log(`the VM holds ${(await session.stats()).memoryBytes >> 20n} MiB`);
} finally {
  await session.kill();
}

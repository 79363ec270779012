// Has an agent change a copy of a directory, and then undoes that: `node agent.ts DIRECTORY`,
// with GLOVEBOX_URL and GLOVEBOX_API_KEY set. The key needs the approve scope.
import { execFileSync } from "node:child_process";
import { Glovebox } from "glovebox-client";

// A replay stands in for a model such as "anthropic:NAME", so that this needs no model key.
const task = {
  model: "replay:example",
  replay: "{version: 1, turns: [{bash: 'echo Be kind. > RULES'}, {say: I wrote the rules.}]}",
};

const glovebox = new Glovebox({ url: process.env.GLOVEBOX_URL ?? "", apiKey: process.env.GLOVEBOX_API_KEY ?? "" });
const session = await glovebox.createSession({ policy: "{version: 1, tools: {ask: [{tool: bash, match: '*'}]}}" });
try {
  const tar = execFileSync("tar", ["-cC", process.argv[2] ?? ".", "."], { maxBuffer: Infinity });
  await session.importArchive("/workspace", tar);
  const before = await session.snapshot();

  const run = await session.startTask("Write the project's rules", task);
  for await (const { kind } of run.events()) {
    if (kind.case === "approvalRequested") {
      console.log(`allowing: ${kind.value.subject}`);
      await session.answerApproval(kind.value.id, { allow: true });
    }
  }
  console.log(`the agent says: ${(await run.wait()).answer}`);
  process.stdout.write((await session.diff()).patch);

  await session.rewind(before.id);
  console.log(`after the rewind, ${(await session.diff()).files.length} files differ`);
} finally {
  await session.kill();
}

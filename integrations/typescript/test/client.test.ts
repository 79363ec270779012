// test/e2e/sdk_typescript_test.go runs this against a daemon, which it restarts when asked to.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { buffer, text } from "node:stream/consumers";
import { after, test } from "node:test";
import { Code, ConnectError, errorReason, Glovebox } from "glovebox-client";
import * as v1 from "glovebox-client/v1";

const url = process.env.GLOVEBOX_URL ?? "";
const apiKey = process.env.GLOVEBOX_API_KEY ?? "";
const glovebox = new Glovebox({ url, apiKey });
const session = await glovebox.createSession({ labels: { suite: "typescript" } });
after(() => session.kill());

const decode = (data: Uint8Array) => new TextDecoder().decode(data);
const sha256 = (data: Uint8Array) => createHash("sha256").update(data).digest("hex");
const failure = (code: Code, reason?: string) => (error: unknown) => {
  assert.ok(error instanceof ConnectError, String(error));
  assert.deepEqual([Code[error.code], errorReason(error)], [Code[code], reason], error.message);
  return true;
};

test("functions are tools, and output comes live", async () => {
  const calls = ["add", "fail", "huge"].map((tool) => ({ tool, input: '{"a": 2}' }));
  const replay = JSON.stringify({ version: 1, turns: [{ calls }, { bash: "echo now" }, { say: "Done." }] });
  const tools = {
    add: {
      description: "Adds one.",
      inputSchema: { type: "object" },
      run: async ({ a }: { a?: unknown }) => ({ sum: Number(a) + 1 }),
    },
    fail: { description: "", run: () => assert.fail("on purpose") },
    huge: { description: "", run: () => "x".repeat(300_000) },
  };
  const run = await session.startTask("Go", { model: "replay:tools", replay }, { tools });
  const said: string[] = [];
  for await (const { kind } of run.events()) {
    if (kind.case === "agent" && kind.value.step.case === "toolResult") {
      said.push(kind.value.step.value.output);
    }
  }
  assert.match(said.join("|"), /^\{"sum":3\}\|.*on purpose\|.*result was refused.*\|now\n$/);

  const model = {
    model: "replay:live",
    replay: "{version: 1, turns: [{bash: 'until [ -e seen ]; do echo early; sleep 1; done'}]}",
  };
  let seen: Promise<unknown> | undefined;
  const next = await session.sendMessage("Again", { model });
  await next.wait({
    onLive: ({ data }) => {
      assert.match(decode(data), /early/);
      seen ??= session.writeFile("seen", "");
    },
  });
  await seen;
});

test("every service has a client", async () => {
  const services = Object.values(v1).filter((value) => "kind" in value && value.kind === "service");
  assert.equal(Object.keys(glovebox.rpc).length, services.length);
  const { sessions } = await glovebox.rpc.sessions.listSessions({ labels: { suite: "typescript" } });
  assert.deepEqual(
    sessions.map(({ id }) => id),
    [(await session.info()).id],
  );
});

test("a command has its settings, both outputs and its status", async () => {
  const result = await session.run('echo "$A $PWD"; echo é >&2; exit 3', { env: { A: "b" }, cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.stderr, result.exit.code], ["b /tmp\n", "é\n", 3]);
});

test("input of several requests arrives whole, and need not be read", async () => {
  const stdin = randomBytes(600_000);
  assert.equal((await session.run(["sha256sum"], { stdin })).stdout, `${sha256(stdin)}  -\n`);
  assert.equal((await session.run("exec <&-; sleep 0.3; echo done", { stdin })).stdout, "done\n");
});

test("a process outlives an abort, and can be attached to and killed", async () => {
  const first = await session.start(["cat"], { stdin: true });
  await Promise.all([first.write("a"), first.write("b")]);
  const abort = new AbortController();
  const waiting = first.wait({ signal: abort.signal });
  abort.abort();
  await assert.rejects(waiting, failure(Code.Canceled));

  const second = await session.attach(first.id);
  await second.write("c");
  let seen = "";
  for await (const { data } of second.output({ offset: 1n })) {
    seen += decode(data);
    if (seen.length === 2) {
      await second.kill();
    }
  }
  assert.deepEqual([seen, (await second.wait()).signal], ["bc", 9]);
});

test("files and archives go both ways", async () => {
  const data = randomBytes(600_000);
  const info = await session.writeFile("dir/a b&ü", new Blob([data]).stream(), { mode: 0o600 });
  assert.deepEqual([info.size, info.mode], [600_000n, 0o600]);
  assert.equal((await session.writeFile("dir/empty", "")).size, 0n);
  const tar = await buffer(session.exportArchive("dir"));
  assert.match(execFileSync("tar", ["-t"], { input: tar, encoding: "utf8" }), /empty/);
  await session.importArchive("copy", new Blob([tar]));
  assert.equal(sha256(await session.readFile("copy/a b&ü")), sha256(data));
});

test("an upload that breaks leaves the file as it was", async () => {
  await session.writeFile("kept", "before");
  let parts = 0;
  const broken = new ReadableStream({
    pull: (stream) => (parts++ < 4 ? stream.enqueue(randomBytes(100_000)) : stream.error(new Error("no more"))),
  });
  await assert.rejects(session.writeFile("kept", broken), ConnectError);
  assert.equal(decode(await session.readFile("kept")), "before");
});

test("errors have their reason in each form of call", async () => {
  const large = new Uint8Array(16 << 20);
  for (const [other, check] of [
    [new Glovebox({ url, apiKey: "wrong" }).session(session.id), failure(Code.Unauthenticated, "BAD_KEY")],
    [glovebox.session("missing"), failure(Code.NotFound, "SESSION_NOT_FOUND")],
  ] as const) {
    await assert.rejects(other.info(), check);
    await assert.rejects(other.readFile("kept"), check);
    await assert.rejects(other.writeFile("kept", large), check);
  }
  const away = new Glovebox({ url: "http://127.0.0.1:7099", apiKey, reconnectMs: 100 }).session(session.id);
  await assert.rejects(away.info(), failure(Code.Unavailable));
  await assert.rejects(away.writeFile("kept", ""), failure(Code.Unavailable));
  assert.throws(() => new Glovebox({ url: "localhost:7074", apiKey }), /is not an address/);
  assert.throws(() => new Glovebox({ url, apiKey: "" }), /glovebox key create/);
});

test("a link and a stream in both directions reach a port", async () => {
  const script = `$s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 5); $| = 1; print "ready";
    while ($c = $s->accept) { 1 while <$c> =~ /\\S/; print $c "HTTP/1.0 200 OK\\r\\n\\r\\nfrom the guest"; close $c }`;
  const server = await session.start(["perl", "-MIO::Socket::INET", "-e", script]);
  for await (const { data } of server.output()) {
    assert.equal(decode(data), "ready");
    break;
  }

  const link = await session.createLink(8000);
  const { host, port } = new URL(link.url);
  // Not every resolver knows the names under localhost.
  const request = get({ host: "127.0.0.1", port, headers: { Host: host, "Glovebox-Link-Token": link.token } });
  const [response] = (await once(request, "response")) as [IncomingMessage];
  assert.equal(await text(response), "from the guest");

  const accepted = new EventTarget();
  async function* requests() {
    const reply = once(accepted, "reply");
    yield { sessionId: session.id, port: 8000 };
    await reply;
    yield { data: new TextEncoder().encode("GET / HTTP/1.0\r\n\r\n") };
  }
  let page = "";
  for await (const { data } of glovebox.rpc.sessions.forwardPort(requests())) {
    accepted.dispatchEvent(new Event("reply"));
    page += decode(data);
  }
  assert.match(page, /from the guest$/);
  await server.kill();
});

test("a follow-up is a run of its own", async () => {
  const first = await session.startTask("Begin", {
    model: "replay:test",
    replay: "{version: 1, turns: [{say: one}, {say: two}]}",
  });
  assert.equal((await first.wait()).answer, "one");
  const second = await session.sendMessage("Go on");
  for await (const { kind } of second.events({ kinds: ["network"] })) {
    assert.fail(`an event of the kind ${kind.case}`);
  }
  assert.equal((await second.wait()).answer, "two");
});

test("input, output and events carry on through a restart", async () => {
  const offsets: bigint[] = [];
  const following = (async () => {
    for await (const { offset } of session.events()) {
      offsets.push(offset);
    }
  })();
  const cat = await session.start(["cat"], { stdin: true });
  const output = cat.output();
  await cat.write("before\n");
  assert.equal(decode((await output.next()).value?.data ?? new Uint8Array()), "before\n");

  console.log("stop the daemon");
  await once(process.stdin, "data");
  process.stdin.destroy();
  await assert.rejects(glovebox.rpc.server.getServer({}), failure(Code.Unavailable));
  const calls = Promise.all([cat.write("after\n"), cat.closeStdin(), session.writeFile("late", "x")]);
  console.log("start the daemon");

  let rest = "";
  for await (const { data } of output) {
    rest += decode(data);
  }
  assert.deepEqual([rest, (await cat.wait()).code, (await calls)[2].size], ["after\n", 0, 1n]);
  await session.kill();
  await following;
  const { events } = await glovebox.rpc.events.listEvents({ sessionId: session.id, pageSize: 1000 });
  assert.deepEqual(
    offsets,
    events.map(({ offset }) => offset),
  );
  await assert.rejects(session.run("true"), failure(Code.FailedPrecondition, "SESSION_ENDED"));
});

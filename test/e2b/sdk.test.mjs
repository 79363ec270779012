// The JavaScript SDK's tests. test/e2e/e2b_test.go starts their daemon.
import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { after, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { ALL_TRAFFIC, FileNotFoundError, FileType, Sandbox, SandboxNotFoundError, TimeoutError } from 'e2b'

const metadata = { suite: 'javascript', 'odd key': 'a&b=c/é %41+' }
// The first sandbox of a shape waits for a boot, which may be emulated.
const sandbox = await Sandbox.create({ timeoutMs: 1_800_000, requestTimeoutMs: 240_000, envs: { SHARED: 'from create' }, metadata })
after(() => sandbox.kill())
const { commands, files, pty } = sandbox
const forever = { background: true, timeoutMs: 0 }
const encode = (text) => new TextEncoder().encode(text)

async function eventually(done) {
  for (const deadline = Date.now() + 240_000; !(await done()); await sleep(50)) {
    assert.ok(Date.now() < deadline, 'gave up waiting')
  }
}

async function ids(options) {
  const found = []
  for (const pages = Sandbox.list(options); pages.hasNext; ) found.push(...(await pages.nextItems()))
  return found.map((s) => s.sandboxId)
}

// Of the world's two servers, of which the default policy allows the first.
async function reachable(box) {
  const { stdout } = await box.commands.run('for h in one two; do curl -sf http://$h.example.com/; done; true')
  return stdout.trim()
}

test('info and list', async () => {
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.state, info.metadata], ['base', 'running', metadata])
  assert.deepEqual(await ids({ query: { metadata, state: ['running', 'paused'] } }), [sandbox.sandboxId])
  assert.deepEqual(await ids({ query: { metadata, state: ['paused'] } }), [])
})

test('commands in the foreground', async () => {
  let streamed = ''
  const result = await commands.run('echo "$(id -un) $PWD $SHARED $OWN"; echo é >&2', {
    user: 'root', cwd: '/etc', envs: { OWN: 'own' }, onStdout: (text) => { streamed += text },
  })
  assert.deepEqual([streamed, result.stderr], ['root /etc from create own\n', 'é\n'])
  await assert.rejects(commands.run('exit 7'), { exitCode: 7 })
  await assert.rejects(commands.run('sleep 600', { timeoutMs: 500 }), TimeoutError)
})

test('standard input and reconnection', async () => {
  const first = await commands.run('md5sum', { ...forever, stdin: true })
  await first.sendStdin('a')
  await first.disconnect()
  const again = await commands.connect(first.pid, { timeoutMs: 0 })
  const input = commands.streamInput(first.pid)
  await input.send('b')
  await input.send(encode('c'))
  await input.close()
  await commands.closeStdin(first.pid)
  assert.equal((await again.wait()).stdout.split(' ')[0], createHash('md5').update('abc').digest('hex'))
})

test('list and kill', async () => {
  const handle = await commands.run('sleep 600', forever)
  assert.ok((await commands.list()).some((p) => p.pid === handle.pid))
  assert.equal(await handle.kill(), true)
  await assert.rejects(handle.wait(), { exitCode: -1 })
  assert.equal(await commands.kill(handle.pid), false)
})

test('terminals', async () => {
  const options = { cols: 80, rows: 24, onData() {}, timeoutMs: 0 }
  const first = await pty.create(options)
  await first.disconnect()
  const screen = []
  const again = await pty.connect(first.pid, { onData: (data) => { screen.push(data) }, timeoutMs: 0 })
  await pty.resize(first.pid, { cols: 113, rows: 31 })
  await pty.sendInput(first.pid, encode('stty size; exit\n'))
  await again.wait()
  assert.match(Buffer.concat(screen).toString(), /31 113/)

  const other = await pty.create(options)
  assert.equal(await pty.kill(other.pid), true)
  await assert.rejects(other.wait(), { exitCode: -1 })
})

test('file contents', async () => {
  const data = randomBytes(600_000)
  for (const how of [{}, { useOctetStream: true }, { gzip: true }]) {
    assert.equal((await files.write('new/data', new Blob([data]), how)).path, '/home/user/new/data')
    assert.ok(data.equals(await files.read('new/data', { format: 'bytes', gzip: how.gzip })))
    await files.remove('new')
  }
  await files.write('streamed', new Blob([data]).stream())
  assert.ok(data.equals(await new Response(await files.read('streamed', { format: 'stream' })).bytes()))

  const paths = ['/tmp/a b/é;.txt', '/tmp/q"uote', '/tmp/back\\slash', '/tmp/empty']
  const content = (path) => (path === '/tmp/empty' ? '' : path)
  const written = await files.writeFiles(paths.map((path) => ({ path, data: content(path) })))
  assert.deepEqual(written.map((w) => w.path), paths)
  assert.deepEqual(await Promise.all(paths.map((path) => files.read(path))), paths.map(content))
  await assert.rejects(files.read('missing'), FileNotFoundError)
})

test('folders and watches', async () => {
  assert.deepEqual([await files.makeDir('w/d'), await files.makeDir('w/d')], [true, false])
  const seen = []
  const watch = await files.watchDir('w', (event) => { seen.push(`${event.type} ${event.name}`) }, { recursive: true, timeoutMs: 0 })
  await files.write('w/d/f', 'four')
  assert.equal((await files.rename('w/d/f', 'w/g')).size, 4)
  assert.deepEqual((await files.list('w', { depth: 2 })).map((e) => [e.name, e.type]), [['d', FileType.DIR], ['g', FileType.FILE]])
  assert.equal((await files.getInfo('w/g')).owner, 'user')
  await files.remove('w/g')
  assert.equal(await files.exists('w/g'), false)
  await eventually(() => seen.includes('remove g'))
  assert.deepEqual(seen.filter((s) => /^(create|rename)/.test(s)), ['create d/f', 'rename d/f', 'create g'])
  await watch.stop()
})

test('signed URLs', async () => {
  const body = new FormData()
  body.append('file', new Blob(['signed']), 'folder/by-form')
  assert.equal((await fetch(await sandbox.uploadUrl(), { method: 'POST', body })).status, 200)
  const url = await sandbox.downloadUrl('folder/by-form', { useSignatureExpiration: 600 })
  assert.equal(await (await fetch(url)).text(), 'signed')
  assert.equal((await fetch(url.replace('by-form', 'other'))).status, 401)
})

test('unsupported options are refused by name', async () => {
  await assert.rejects(Sandbox.create({ network: { allowOut: ['192.0.2.0/24'] } }), /192\.0\.2\.0\/24.* is not supported/)
  await assert.rejects(files.write('f', 'x', { metadata: { a: 'b' } }), /metadata is not supported/)
})

test("a sandbox's life", async () => {
  const box = await Sandbox.create('base', { timeoutMs: 600_000, network: { allowOut: ['two.example.com'], denyOut: [ALL_TRAFFIC] } })
  assert.equal(await reachable(box), 'two.example.com')
  await box.updateNetwork({ denyOut: [ALL_TRAFFIC] })
  assert.equal(await reachable(box), '')

  const running = await box.commands.run('sleep 600', forever)
  await running.disconnect()
  assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning()], [true, false, false])
  const [child] = await (await Sandbox.connect(box.sandboxId)).fork()
  assert.deepEqual((await child.commands.list()).map((p) => p.pid), [running.pid])
  assert.deepEqual([await child.kill(), await child.kill()], [true, false])

  await box.setTimeout(1000)
  await eventually(async () => !(await box.isRunning()))
  await assert.rejects(box.getInfo(), SandboxNotFoundError)
  await assert.rejects(box.commands.run('true'), TimeoutError)
})

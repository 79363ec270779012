// A template from its build to its removal. test/e2e/e2b_test.go runs this in each address mode.
import assert from 'node:assert/strict'
import { writeFile } from 'node:fs/promises'
import { test } from 'node:test'

import { Sandbox, Template, waitForURL } from 'e2b'

test('a template', async () => {
  await writeFile('page', 'copied')
  const template = Template({ fileContextPath: '.' })
    .fromTemplate('base')
    .copy('page', '/home/user/')
    .setStartCmd('python3 -m http.server 8000', waitForURL('http://localhost:8000'))
  const built = await Template.build(template, 'javascript-app')

  const sandbox = await Sandbox.create(built.templateId, { requestTimeoutMs: 240_000 })
  const page = (box) => fetch(`https://${box.getHost(8000)}/page`, { headers: { 'E2B-Traffic-Access-Token': box.trafficAccessToken } })
  assert.equal(await (await page(sandbox)).text(), 'copied')
  assert.ok((await sandbox.getMetrics()).at(-1).memUsed > 0)
  const { snapshotId } = await sandbox.createSnapshot()
  const copy = await Sandbox.create(snapshotId, { requestTimeoutMs: 240_000 })
  assert.equal(await (await page(copy)).text(), 'copied')
  await Promise.all([sandbox.kill(), copy.kill()])
  assert.ok(await Sandbox.deleteSnapshot(snapshotId))
  // This SDK has no call for it.
  const api = process.env.E2B_API_URL ?? `https://api.${process.env.E2B_DOMAIN}`
  await fetch(`${api}/templates/javascript-app`, { method: 'DELETE', headers: { 'X-API-Key': process.env.E2B_API_KEY } })
  assert.equal(await Template.exists('javascript-app'), false)
})

test('a step that fails', async () => {
  await assert.rejects(Template.build(Template().fromBaseImage().runCmd('exit 7'), 'broken'), /exit code: 7|step failed|build failed/)
  assert.equal(await Template.exists('broken'), false)
})

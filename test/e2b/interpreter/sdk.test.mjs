// The code interpreter's SDK. test/e2e/e2b_test.go runs this in each address mode.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Sandbox } from '@e2b/code-interpreter'

test('state, an interrupt and a chart', async () => {
  const box = await Sandbox.create({ timeoutMs: 900_000, requestTimeoutMs: 900_000 })
  await box.runCode('x = 41')
  await assert.rejects(box.runCode('import time; time.sleep(3600)', { timeoutMs: 5_000 }), /timed out/)
  assert.equal((await box.runCode('x + 1')).text, '42')
  const { results } = await box.runCode('import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()', { timeoutMs: 300_000 })
  assert.match(Buffer.from(results[0].png, 'base64').toString('latin1'), /^\x89PNG/)
  assert.deepEqual((await box.listCodeContexts()).map((c) => c.language), ['python'])
  await box.kill()
})

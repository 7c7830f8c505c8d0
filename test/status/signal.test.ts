import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { BIN } from '../support/cli.js'
import { serveMadeUpShare } from '../support/share-status.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP']

function startStatus(stateDir, ...flags) {
  const child = spawn(process.execPath, [BIN, 'status', '--state', stateDir, ...flags])
  onTestFinished(() => void child.kill('SIGKILL'))
  return { child, ended: Promise.all([once(child, 'exit'), child.stderr.toArray()]) }
}

test.each(SIGNALS)('%s ends it quietly while an instance does not answer', async (signal) => {
  const silent = createServer().listen(0, '127.0.0.1')
  onTestFinished(() => void silent.close().closeAllConnections())
  await once(silent, 'listening')
  const stateDir = temporaryFolder()
  const hint = { format: 1, pid: process.pid, port: silent.address().port, stateDir }
  writeFileSync(join(stateDir, 'status.json'), JSON.stringify(hint))
  const { child, ended } = startStatus(stateDir)
  await once(silent, 'request')
  child.kill(signal)
  expect(await ended).toEqual([[null, signal], []])
})

test('one signal ends it, by that signal, while its reader has stalled', async () => {
  // More than a pipe holds.
  const { stateDir } = await serveMadeUpShare({ name: 'x'.repeat(2 ** 21) })
  const { child, ended } = startStatus(stateDir, '--json')
  await once(child.stdout, 'readable')
  child.kill('SIGTERM')
  expect(await ended).toEqual([[null, 'SIGTERM'], []])
})

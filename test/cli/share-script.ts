import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { onTestFinished } from 'vitest'
import { importFolder } from '../files/support.js'
import { BIN } from '../support/cli.js'
import { temporaryFolder } from '../support/temporary-folder.js'

/** Runs a shell script in which `"$0" "$1"` is the bin. Its stdout must be `--json` events. */
export function runScript(script, cwd) {
  const env = { ...process.env, XDG_STATE_HOME: temporaryFolder() }
  const child = spawn('/bin/sh', ['-c', script, process.execPath, BIN], {
    cwd,
    env,
    detached: true,
  })
  const closed = once(child, 'close')
  onTestFinished(async () => {
    process.kill(-child.pid, 'SIGKILL')
    await closed
  })
  const output = { stdout: '', stderr: '' }
  for (const name of Object.keys(output)) child[name].on('data', (text) => (output[name] += text))
  const events = (name) =>
    output.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter(({ event }) => event === name)
  return { pid: child.pid, output, events, roots: (name) => events(name).map(({ root }) => root) }
}

export const rootOf = async (path, options) =>
  String((await importFolder(path, options)).folder.root)

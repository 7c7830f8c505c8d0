// The peak memory of `get` and `mirror`, on Linux: npx tsx scripts/copy-memory.ts <gigabytes>GB | <files> ...
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { withCleanups } from '../src/runtime/cleanups.js'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'

const MIB = 1024 * 1024
const FILES_PER_FOLDER = 100
const WAIT_MS = 900_000

/** Sparse, but no two of its blocks are equal. */
function writeLargeFile(folder: string, bytes: number): void {
  const file = fs.openSync(join(writeFiles(folder, { large: '' }), 'large'), 'r+')
  for (let offset = 0; offset < bytes; offset += MIB) fs.writeSync(file, `${offset}`, offset)
  fs.ftruncateSync(file, bytes)
  fs.closeSync(file)
}

function writeSmallFiles(folder: string, files: number): void {
  for (let n = 0; n < files; n++)
    writeFiles(folder, { [`${Math.floor(n / FILES_PER_FOLDER)}/file-${n}`]: `${n}`.padEnd(1_000) })
}

for (const content of process.argv.slice(2)) {
  await withCleanups(async (cleanups) => {
    const home = fs.mkdtempSync(join(tmpdir(), 'softstate-memory-'))
    cleanups.defer(() => fs.rmSync(home, { recursive: true, force: true }))
    const [source, copy, peak] = ['source', 'copy', 'peak'].map((name) => join(home, name))
    if (content.endsWith('GB')) writeLargeFile(source, Number.parseFloat(content) * 1e9)
    else writeSmallFiles(source, Number(content))
    const report = `process.on('exit',()=>process.getBuiltinModule('fs').writeFileSync(${JSON.stringify(peak)},''+process.resourceUsage().maxRSS))`
    const env = {
      XDG_STATE_HOME: home,
      NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(report)}`,
    }
    function start(...args: string[]): Cli {
      const cli = new Cli([...args, '--json'], { env, timeoutMs: WAIT_MS })
      cleanups.defer(() => cli.stop('SIGKILL'))
      return cli
    }
    const share = start('share', source, '--provide', 'roots')
    const { name, peers } = await share.waitForEvent('ready')
    for (const command of ['get', 'mirror']) {
      const startedAtMs = performance.now()
      const cli = start(command, name, copy, '--peer', peers[0])
      await cli.waitForEvent(command === 'get' ? 'done' : 'mirrored')
      const seconds = Math.round((performance.now() - startedAtMs) / 1000)
      if (command === 'mirror') await cli.waitForEvent('announced').then(() => cli.stop())
      assert.equal((await cli.exited).code, 0)
      const peakMb = Math.round((Number(fs.readFileSync(peak, 'utf8')) * 1024) / 1e6)
      execFileSync('diff', ['-r', source, copy])
      console.log(command, content, { peakMb, seconds })
      fs.rmSync(copy, { recursive: true })
    }
  })
}

// Measures the CPU that an idle share and its mirror use while their status pages are open. It runs
// the built command, needs Linux, and asks for what a page asks for, as often as a page does.
//
//   npx tsx scripts/idle.ts [--files 50000] [--duration 5m] [--bin dist/cli/main.js]
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { parseCount, parseDuration } from '../src/cli/arguments.js'
import { Cli } from '../test/support/cli.js'

const FILES_PER_FOLDER = 100
const PAGE_REFRESH_MS = 2_000
/** V8 gives back the memory of the start within this time. */
const SETTLE_MS = 30_000
/** The unit of the times in /proc/<pid>/stat. */
const TICK_MS = 10

const { values: flags } = parseArgs({
  options: {
    files: { type: 'string', default: '50000' },
    duration: { type: 'string', default: '5m' },
    bin: { type: 'string' },
  },
})
const scratch = mkdtempSync(join(tmpdir(), 'softstate-idle-'))
const commands: Cli[] = []

function start(...args: string[]): Cli {
  const env = { XDG_STATE_HOME: join(scratch, 'state') }
  const cli = new Cli([...args, '--json'], { env, script: flags.bin, timeoutMs: 600_000 })
  commands.push(cli)
  return cli
}

/** The CPU time of all threads, and how often the main one has gone to sleep. */
function usageOf({ pid }: Cli): { cpuMs: number; wakes: number } {
  const [userTicks, systemTicks] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13)
  const status = readFileSync(`/proc/${pid}/status`, 'utf8')
  const wakes = Number(status.match(/^voluntary_ctxt_switches:\s*(\d+)/m)?.[1])
  return { cpuMs: (Number(userTicks) + Number(systemTicks)) * TICK_MS, wakes }
}

async function measure(name: string, cli: Cli, page: string): Promise<void> {
  async function keepPageOpen(forMs: number): Promise<void> {
    for (const endMs = performance.now() + forMs; performance.now() < endMs; ) {
      const { verdict } = await (await fetch(`${page}view.json`)).json()
      if (verdict.level === 'bad') throw new Error(`${name}: ${verdict.headline}`)
      await sleep(PAGE_REFRESH_MS)
    }
  }
  await keepPageOpen(SETTLE_MS)
  const [before, startMs] = [usageOf(cli), performance.now()]
  await keepPageOpen(parseDuration(flags.duration))
  const [after, elapsedMs] = [usageOf(cli), performance.now() - startMs]
  const percent = (100 * (after.cpuMs - before.cpuMs)) / elapsedMs
  const wakes = (1000 * (after.wakes - before.wakes)) / elapsedMs
  console.log(`${name}: ${percent.toFixed(2)}% of a core, ${wakes.toFixed(1)} wakes a second`)
}

/** A share reads freshly written files once more, at its first rescan. That is no idling, so it is got over with. */
async function readTwice(origin: string, peer: string[]): Promise<void> {
  const share = start('share', origin, '--rescan', '1s', ...peer)
  const { status } = await share.waitForEvent('ready')
  for (let isDone = false; !isDone; await sleep(100)) {
    const { scan } = await (await fetch(`${status}status.json`)).json()
    // At its very start, the first rescan has read nothing either.
    isDone = scan?.files > parseCount(flags.files) / 10 && scan.hashedFiles === 0
  }
  await share.stop()
}

try {
  const origin = join(scratch, 'origin')
  for (let file = 0; file < parseCount(flags.files); file++) {
    const folder = join(origin, `${Math.floor(file / FILES_PER_FOLDER)}`)
    mkdirSync(folder, { recursive: true })
    writeFileSync(join(folder, `${file}.txt`), `file ${file}\n`)
  }
  const peer = ['--peer', (await start('hub').waitForEvent('ready')).addresses[0]]
  await readTwice(origin, peer)
  const share = start('share', origin, ...peer)
  const { name, status: sharePage } = await share.waitForEvent('ready')
  await share.waitForEvent('announced')
  const mirror = start('mirror', name, join(scratch, 'copy'), ...peer)
  const { status: mirrorPage } = await mirror.waitForEvent('ready')
  await mirror.waitForEvent('mirrored')
  await mirror.waitForEvent('announced')
  await Promise.all([measure('share', share, sharePage), measure('mirror', mirror, mirrorPage)])
} finally {
  await Promise.all(commands.map((cli) => cli.stop()))
  rmSync(scratch, { recursive: true })
}

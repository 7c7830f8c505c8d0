// Runs the built `softstate share` on a changing folder while Kubo servers come and go, kills it
// now and then, and checks that it stays flat and ends with every block findable.
//
//   npm run soak -- [--duration 20m] [--files 50000] [--interval 3m] [--seed 1]
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { type Kubo, startKubo } from '../interop/support/kubo.js'
import { parseCount, parseDuration } from '../src/cli/arguments.js'
import type { ShareReport } from '../src/status/kinds/share.js'
import { Cli } from '../test/support/cli.js'
import { seededRandom } from '../test/support/random.js'
import { ChangingFolder } from './soak/changing-folder.js'
import { findGrowth, type Sample } from './soak/flatness.js'

const { values: flags } = parseArgs({
  options: {
    duration: { type: 'string', default: '20m' },
    files: { type: 'string', default: '50000' },
    interval: { type: 'string', default: '3m' },
    seed: { type: 'string', default: '1' },
  },
})
const durationMs = parseDuration(flags.duration)
const intervalMs = parseDuration(flags.interval)
const EDITS_PER_SECOND = 10
const PASSING_SERVERS = 2
const SERVER_SWAPS = 20
/** As parts of the duration. They come early, since only a long life can show a leak. */
const KILLS_AT = [0.01, 0.1, 0.2, 0.3]

const scratch = mkdtempSync(join(tmpdir(), 'softstate-soak-'))
const folderPath = join(scratch, 'folder')
const daemons: Kubo[] = []
const startedAtMs = performance.now()
let share: Cli | undefined

function log(line: string): void {
  console.log(`${Math.round((performance.now() - startedAtMs) / 1000)} s: ${line}`)
}

async function addKubo(anchor?: Kubo): Promise<Kubo> {
  const [kubo] = (await startKubo(1, { join: anchor ? [anchor.address] : [] })).nodes
  daemons.push(kubo)
  return kubo
}

async function startShare(anchor: Kubo): Promise<{ cli: Cli; statusUrl: string; peerId: string }> {
  const args = [
    'share',
    folderPath,
    '--json',
    '--peer',
    anchor.address,
    '--settle',
    '100ms',
    '--interval',
    flags.interval,
  ]
  const env = { XDG_STATE_HOME: join(scratch, 'state') }
  const cli = new Cli(args, { env, timeoutMs: 300_000 })
  share = cli
  const { status, addresses } = await cli.waitForEvent('ready')
  log('share is ready')
  return { cli, statusUrl: `${status}status.json`, peerId: addresses[0].split('/').at(-1) }
}

async function sample(statusUrl: string): Promise<Sample> {
  const askedAtMs = performance.now()
  const report = (await (await fetch(statusUrl)).json()) as ShareReport
  const answerMs = Math.round(performance.now() - askedAtMs)
  return { ...report.process, answerMs, overdue: report.republisher.overdue }
}

async function countUnfindable(server: Kubo, cids: string[], peerId: string): Promise<number> {
  const queue = cids.values()
  let unfindable = 0
  const ask = async (): Promise<void> => {
    for (const cid of queue) {
      const url = `${server.apiUrl}/routing/findprovs?num-providers=1&arg=${cid}`
      const answer = await (await fetch(url, { method: 'POST' })).text()
      const events = answer.split('\n').filter(Boolean)
      // Type 4 names a provider.
      if (!events.some((event) => JSON.parse(event).Type === 4 && event.includes(peerId)))
        unfindable++
    }
  }
  await Promise.all([ask(), ask(), ask(), ask()])
  return unfindable
}

async function soak(): Promise<string[]> {
  const folder = new ChangingFolder(folderPath, parseCount(flags.files), seededRandom(+flags.seed))
  const anchor = await addKubo()
  const passing: Kubo[] = []
  while (passing.length < PASSING_SERVERS) passing.push(await addKubo(anchor))
  let run = await startShare(anchor)
  let samples: Sample[] = []
  let kills = 0
  let swaps = 0

  const beganAtMs = performance.now()
  for (let part = 0; part < 1; part = (performance.now() - beganAtMs) / durationMs) {
    for (let edit = 0; edit < EDITS_PER_SECOND; edit++) folder.edit()
    await sleep(1_000)
    samples.push(await sample(run.statusUrl))
    if (part > (swaps + 0.5) / SERVER_SWAPS) {
      await passing.shift()?.stop()
      passing.push(await addKubo(anchor))
      log(`replaced server ${++swaps}; ${JSON.stringify(samples.at(-1))}`)
    }
    if (part > KILLS_AT[kills]) {
      await run.cli.stop('SIGKILL')
      log(`SIGKILL ${++kills}`)
      for (let edit = 0; edit < EDITS_PER_SECOND; edit++) folder.edit()
      run = await startShare(anchor)
      samples = []
    }
  }
  log(`${folder.edits} edits, ${kills} kills, ${swaps} servers replaced`)
  const problems = findGrowth(samples)

  // This server joins after the last edit, so all that it learns comes from republishing.
  const witness = await addKubo(anchor)
  const cycleIsOver = sleep(intervalMs * 1.2 + 10_000)
  const root = await anchor.ipfs('add', '-r', '-Q', '--only-hash', folderPath)
  const { blocks } = await run.cli.waitForEvent('announced', { root })
  const pin = await fetch(`${anchor.apiUrl}/pin/add?progress=true&arg=${root}`, { method: 'POST' })
  if (!(await pin.text()).includes(root)) problems.push('Kubo could not fetch every block')
  const cids = [root, ...(await anchor.ipfs('refs', '-r', '--unique', root)).split('\n')]
  log(`share announced Kubo's root, and Kubo fetched its ${cids.length} blocks`)
  if (cids.length !== blocks) problems.push(`share counted ${blocks} blocks`)

  await cycleIsOver
  const { code, stderr } = await run.cli.stop()
  if (code !== 0) problems.push(`share exited with ${code}`)
  const warnings = stderr.filter((line) => /warning/i.test(line))
  log(`share stopped, after ${warnings.length} warnings\n${warnings.slice(0, 20).join('\n')}`)
  await Promise.all([anchor, ...passing].map((kubo) => kubo.stop()))
  const unfindable = await countUnfindable(witness, cids, run.peerId)
  log(
    `${cids.length - unfindable} of ${cids.length} blocks are findable at the newest server alone`,
  )
  return unfindable > 0 ? [...problems, `${unfindable} blocks are not findable`] : problems
}

try {
  const problems = await soak()
  log(problems.length === 0 ? 'PASS' : `FAIL: ${problems.join('; ')}`)
  process.exitCode = problems.length === 0 ? 0 : 1
} catch (error) {
  console.error(error, share?.stderr.slice(-20))
  process.exitCode = 1
} finally {
  await share?.stop('SIGKILL')
  await Promise.all(daemons.map((kubo) => kubo.stop()))
  rmSync(scratch, { recursive: true, force: true })
}

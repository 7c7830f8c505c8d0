import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import type { DistantServer } from '../support/distant-swarm.js'

const SERVER_COUNT = 32
const ROUND_TRIP_MS = 100
const ENTRY_COUNT = 3
const SAMPLE_SIZE = 50
const FILES_IN_FOLDER = 500
const LIMIT_MS = 5 * 60_000
/** Records may still be on their way when a sender says that it has finished. */
const AFTERMATH_MS = 5_000
const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))

interface Sender {
  startedAtMs: number
  /** When it said that it has no more to send, if it says so. */
  finishedAtMs?: number
  stop(): Promise<unknown>
}

interface Job {
  folder: string
  files: number
  entries: string[]
}

async function share({ folder, entries }: Job): Promise<Sender> {
  const { PROTOCOL } = await import('../support/record-judge.js')
  const flags = ['--protocol', PROTOCOL, ...entries.flatMap((address) => ['--peer', address])]
  const env = { ...process.env, XDG_STATE_HOME: `${folder}-state` }
  const startedAtMs = performance.now()
  const child = spawn(process.execPath, [MAIN, 'share', folder, ...flags], { env, stdio: 'ignore' })
  const closed = once(child, 'close')
  return { startedAtMs, stop: () => (child.kill('SIGKILL') ? closed : Promise.resolve()) }
}

async function kubo({ folder, files, entries }: Job): Promise<Sender> {
  const { startKubo } = await import('../../interop/support/kubo.js')
  const { statsOf } = await import('../support/kubo-provider.js')
  const { until } = await import('../support/announcing.js')
  const config = {
    Bootstrap: entries,
    'Provide.Enabled': true,
    'Routing.Type': 'dhtclient',
    // softstate writes no blocks, so Kubo is spared the flushes.
    'Datastore.Spec.mounts.0.sync': false,
  }
  const [node] = (await startKubo(1, { config })).nodes
  const sender: Sender = { startedAtMs: node.startedAtMs, stop: node.stop }
  const hasProvided = async () => (await statsOf(node)).operations.past.keys_provided >= files
  node
    .ipfs('add', '-rQ', folder)
    .then(() => until(hasProvided, 1_000))
    // It fails once the daemon is stopped. Before that, the judge finds the records missing.
    .catch(() => {})
    .then(() => Object.assign(sender, { finishedAtMs: performance.now() }))
  return sender
}

function contender(files: number, start: (job: Job) => Promise<Sender>, leastReplicas: number) {
  return async (servers: DistantServer[]): Promise<Measurement> => {
    const { BLOCK_BYTES, cidsOfBlocks } = await import('../support/announcing.js')
    const { startJudge } = await import('../support/record-judge.js')
    const home = await mkdtemp(join(tmpdir(), 'softstate-cold-'))
    const folder = join(home, 'files')
    const content = randomBytes(files * BLOCK_BYTES)
    for (let file = 0; file < files; file++) {
      const parent = join(folder, `${Math.floor(file / FILES_IN_FOLDER)}`)
      if (file % FILES_IN_FOLDER === 0) mkdirSync(parent, { recursive: true })
      writeFileSync(
        join(parent, `${file}`),
        content.subarray(file * BLOCK_BYTES, (file + 1) * BLOCK_BYTES),
      )
    }
    const sample = cidsOfBlocks(content).filter(
      (_, file) => (file + 1) % (files / SAMPLE_SIZE) === 0,
    )
    const judge = await startJudge(
      servers,
      sample.map(({ multihash }) => multihash.bytes),
    )
    const entries = servers.slice(0, ENTRY_COUNT).map(({ address }) => address)
    const sender = await start({ folder, files, entries })
    try {
      const endMs = (): number =>
        Math.min(sender.startedAtMs + LIMIT_MS, (sender.finishedAtMs ?? Infinity) + AFTERMATH_MS)
      const { lastAtMs, replicas } = await judge.watch(() => performance.now() > endMs())
      if (replicas < leastReplicas)
        throw new Error(`A file is at only ${replicas} of its 20 servers`)
      return { metrics: { seconds: (lastAtMs - sender.startedAtMs) / 1000, replicas } }
    } finally {
      await Promise.all([sender.stop(), judge.stop()])
      await rm(home, { recursive: true })
    }
  }
}

function row(name: string, files: number, silent: number): Row<DistantServer[]> {
  const label = `Cold start, ${files.toLocaleString('en')} files${silent ? ', silent servers' : ''}`
  return {
    name,
    async setUp() {
      const { startDistantSwarm } = await import('../support/distant-swarm.js')
      const swarm = await startDistantSwarm({
        count: SERVER_COUNT,
        silent,
        roundTripMs: ROUND_TRIP_MS,
      })
      return { context: swarm.servers, tearDown: swarm.stop }
    },
    // Kubo counts a silent server among the 20, so it is timed to its last record, with fewer.
    contenders: { softstate: contender(files, share, 20), kubo: contender(files, kubo, 10) },
    figures: [
      reading(`${label}: time`, { metric: 'seconds', unit: 's' }),
      reading(`${label}: Kubo's time`, { metric: 'seconds', of: 'kubo', unit: 's' }),
      reading(`${label}: Kubo's replicas`, { metric: 'replicas', of: 'kubo', unit: 'of 20' }),
      advantage(`${label}: speed against Kubo's sweep`, {
        metric: 'seconds',
        peer: 'kubo',
        atLeast: 1.2,
      }),
    ],
  }
}

export const coldStartRows = [
  row('cold-start-2k', 2_000, 0),
  row('cold-start-silent', 2_000, SERVER_COUNT / 4),
  row('cold-start-20k', 20_000, 0),
]

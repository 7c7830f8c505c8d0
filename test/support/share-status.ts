import { onTestFinished, vi } from 'vitest'
import { serveShareStatus } from '../../src/status/share-status.js'
import { cidOf } from './cids.js'
import { temporaryFolder } from './temporary-folder.js'

export const HELD = cidOf('held')

/** The real status server over made-up figures, which the test may change through `figures` and `folder`. */
export async function serveMadeUpShare({
  stateDir = temporaryFolder(),
  port,
  name = 'a.txt',
} = {}) {
  const home = temporaryFolder()
  vi.stubEnv('XDG_STATE_HOME', home)
  const figures = {
    findable: true,
    keepingUp: true,
    seeding: false,
    offline: false,
    held: 1200,
    announced: 1200,
    overdue: 0,
    inFlight: 0,
    failing: 0,
    receivers: 3,
    replicas: [0, 1, 2, 7],
    recordsAccepted: 3600,
    recordsFailed: 4,
    demandPerSecond: 0.015,
    allowedPerSecond: Infinity,
    intervalMs: 22 * 3_600_000,
    nextDueAtMs: Date.now() + 600_000,
    sweepPosition: 0.25,
  }
  const folder = { path: `/srv/${name}`, root: cidOf('root'), files: 900, bytes: 5_400_000 }
  const server = await serveShareStatus({
    stateDir,
    port,
    network: 'private',
    node: {
      peerId: 'me',
      getMultiaddrs: () => ['/ip4/127.0.0.1/tcp/1'],
      getPeers: () => [1, 2, 3],
    },
    republisher: {
      status: () => figures,
      inspect: () => ({
        announced: true,
        inFlight: false,
        dueAtMs: figures.nextDueAtMs,
        failures: 0,
      }),
      forecast: (buckets) => Array(buckets).fill(figures.held / buckets),
    },
    feed: { status: () => ({ version: 5, followers: 1 }) },
    folder: () => folder,
    fileOf: (hash) => (Buffer.compare(hash, HELD.multihash.bytes) === 0 ? name : undefined),
  })
  onTestFinished(async () => {
    await server.close()
    vi.unstubAllEnvs()
  })
  return { ...server, figures, folder, stateDir, home }
}

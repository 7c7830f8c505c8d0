import { expect, onTestFinished, vi } from 'vitest'
import { shareSource } from '../../src/status/kinds/share.js'
import { serveStatus } from '../../src/status/server.js'
import { cidOf } from './cids.js'
import { temporaryFolder } from './temporary-folder.js'

export const HELD = cidOf('held')

/** The real status server over made-up figures, which the test may change through `figures` and `folder`. */
export async function serveMadeUpShare({
  stateDir = temporaryFolder(),
  port,
  name = 'a.txt',
  closedGroup = false,
  tellsUsers,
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
    medianReplicas: 3,
    recordsAccepted: 3600,
    recordsFailed: 4,
    demandPerSecond: 0.015,
    allowedPerSecond: Infinity,
    intervalMs: 22 * 3_600_000,
    nextDueAtMs: Date.now() + 600_000,
    sweepPosition: 0.25,
    audit: { verdict: 'found', sampled: 16, found: 16, thin: 0, atMs: Date.now(), repairs: 0 },
  }
  const folder = { path: `/srv/${name}`, root: `${cidOf('root')}`, files: 900, bytes: 5_400_000 }
  const state = {
    ready: true,
    closedGroup,
    joined: true,
    name: 'k51name',
    naming: { servers: 3 },
    reachability: {
      kind: 'loopback',
      reachable: true,
      relays: [],
      punches: { succeeded: 0, failed: 0 },
    },
    serving: { readers: 2, visits: 5, blocks: 40, bytes: 7_000_000 },
    peerProblems: [],
    leftOut: { count: 0, entries: [] },
    unreadable: { count: 0, entries: [] },
    busy: [],
  }
  const block = { file: name, announced: true, inFlight: false, failures: 0 }
  const source = shareSource({
    status: () => ({
      ...state,
      findable: figures.findable && figures.audit.verdict === 'found' && folder.root !== undefined,
      folder,
      network: 'private',
      peerId: 'me',
      addresses: ['/ip4/127.0.0.1/tcp/1'],
      peers: 3,
      republisher: figures,
      feed: { version: 5, followers: 1 },
    }),
    cidAt: (path) => (path === name ? HELD : undefined),
    whyLeftOut: (path) => state.leftOut.entries.find((each) => each.path === path)?.reason,
    forecast: (slices) => Array(slices).fill(figures.held / slices),
    inspect: ({ multihash }) =>
      Buffer.compare(multihash.bytes, HELD.multihash.bytes) === 0
        ? { ...block, dueAtMs: figures.nextDueAtMs }
        : undefined,
  })
  const server = await serveStatus({ stateDir, port, tellsUsers, warn: expect.fail }, source)
  onTestFinished(async () => {
    await server.close()
    vi.unstubAllEnvs()
  })
  return { ...server, figures, folder, state, stateDir, home }
}

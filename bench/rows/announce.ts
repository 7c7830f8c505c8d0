import { randomBytes } from 'node:crypto'
import type { CID } from 'multiformats/cid'
import { advantage, type Figure, type Measurement, type Row, reading } from '../row.js'

const SERVER_COUNT = 25
const SAMPLE_SIZE = 30
const STOCK_CONCURRENCY = 10

interface Swarm {
  servers: string[]
  seekerApiUrl: string
}

interface Outcome {
  peerId: string
  seconds: number
  cpuSeconds: number
  /** Undefined for a sender that does not count them. */
  records?: number
}

const support = () => import('../support/announcing.js')

async function setUp(): Promise<{ context: Swarm; tearDown(): Promise<void> }> {
  const { startKubo } = await import('../../interop/support/kubo.js')
  const swarm = await startKubo(SERVER_COUNT)
  // A client holds no records, so whatever it finds, it finds on the network.
  const config = { 'Routing.Type': 'dhtclient' }
  const seeker = await startKubo(1, { config, join: swarm.addresses })
  return {
    context: { servers: swarm.addresses, seekerApiUrl: seeker.nodes[0].apiUrl },
    tearDown: async () => void (await Promise.all([swarm.stop(), seeker.stop()])),
  }
}

/** Each run announces new random content under a new identity, so no earlier record can count. */
function contender(
  count: number,
  announce: (servers: string[], cids: CID[], content: Uint8Array) => Promise<Outcome>,
): (swarm: Swarm) => Promise<Measurement> {
  return async ({ servers, seekerApiUrl }) => {
    const { BLOCK_BYTES, REPLICAS, cidsOfBlocks, countFound } = await support()
    const content = randomBytes(count * BLOCK_BYTES)
    const cids = cidsOfBlocks(content)
    const { peerId, seconds, cpuSeconds, records } = await announce(servers, cids, content)
    if (records !== undefined && records < count * REPLICAS) {
      throw new Error(`Only ${records} records were sent for ${count} CIDs`)
    }
    const found = await countFound(seekerApiUrl, { cids, peerId, sampleSize: SAMPLE_SIZE })
    if (found < SAMPLE_SIZE) throw new Error(`Only ${found} of ${SAMPLE_SIZE} samples were found`)
    return { metrics: { secondsPerCid: seconds / count, cpuSeconds } }
  }
}

async function softstate(servers: string[], cids: CID[]): Promise<Outcome> {
  return (await support()).announceWithSoftstate(servers, cids)
}

async function stockProvide(servers: string[], cids: CID[]): Promise<Outcome> {
  const [{ kadDHT }, { costOf, withNode }] = await Promise.all([
    import('@libp2p/kad-dht'),
    support(),
  ])
  // In memory, where it is fastest. softstate stores its keys on disk, as Kubo does.
  return withNode({ servers, onDisk: false }, kadDHT, async ({ peerId, contentRouting }) => {
    // Outside the clock: it waits for the first self-query, and warms up the code.
    await contentRouting.provide(cids[0])
    const queue = cids.values()
    const provideInTurn = async (): Promise<void> => {
      for (const cid of queue) await contentRouting.provide(cid)
    }
    const cost = await costOf(() =>
      Promise.all(Array.from({ length: STOCK_CONCURRENCY }, provideInTurn)),
    )
    return { peerId: `${peerId}`, ...cost }
  })
}

async function kuboSweep(servers: string[], _: CID[], content: Uint8Array): Promise<Outcome> {
  return (await import('../support/kubo-provider.js')).announceWithKubo(servers, content)
}

function rate(label: string, of: string): Figure {
  return { label, unit: 'CIDs/s', value: (round) => 1 / round[of].secondsPerCid }
}

export const announceRows: Row<Swarm>[] = [
  {
    name: 'announce-10k',
    setUp,
    contenders: { softstate: contender(10_000, softstate), stock: contender(40, stockProvide) },
    figures: [
      rate('Announce 10,000 CIDs: rate', 'softstate'),
      rate("Announce 10,000 CIDs: js-libp2p's rate, on 40 of them", 'stock'),
      advantage("Announce 10,000 CIDs: speed against js-libp2p's provide()", {
        metric: 'secondsPerCid',
        peer: 'stock',
        atLeast: 100,
      }),
    ],
  },
  {
    name: 'announce-100k',
    setUp,
    contenders: { softstate: contender(100_000, softstate), kubo: contender(100_000, kuboSweep) },
    figures: [
      rate('Announce 100,000 CIDs: rate', 'softstate'),
      rate("Announce 100,000 CIDs: Kubo's rate", 'kubo'),
      advantage("Announce 100,000 CIDs: speed against Kubo's sweep", {
        metric: 'secondsPerCid',
        peer: 'kubo',
        atLeast: 1,
      }),
      reading('Announce 100,000 CIDs: CPU time', {
        metric: 'cpuSeconds',
        of: 'softstate',
        unit: 's',
      }),
      reading("Announce 100,000 CIDs: Kubo's CPU time", {
        metric: 'cpuSeconds',
        of: 'kubo',
        unit: 's',
      }),
      advantage("Announce 100,000 CIDs: less CPU time than Kubo's sweep", {
        metric: 'cpuSeconds',
        peer: 'kubo',
        atLeast: 1,
      }),
    ],
  },
]

import { createHash, randomInt } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import type { Libp2p } from '@libp2p/interface'
import type { KadDHT, KadDHTComponents, KadDHTInit, SingleKadDHT } from '@libp2p/kad-dht'
import { multiaddr } from '@multiformats/multiaddr'
import { LevelDatastore } from 'datastore-level'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { create as createDigest } from 'multiformats/hashes/digest'
import { sha256 } from 'multiformats/hashes/sha2'
import { built } from './built.js'

export const BLOCK_BYTES = 32
export const REPLICAS = 20
const WAIT_LIMIT_MS = 20 * 60_000
const PROVIDER_EVENT = 4

/** The CIDs of `content` cut into blocks, as `ipfs add --chunker=size-32` names them. */
export function cidsOfBlocks(content: Uint8Array): CID[] {
  return Array.from({ length: content.length / BLOCK_BYTES }, (_, index) => {
    const block = content.subarray(index * BLOCK_BYTES, (index + 1) * BLOCK_BYTES)
    const digest = createHash('sha256').update(block).digest()
    return CID.createV1(raw.code, createDigest(sha256.code, digest))
  })
}

export async function until(isDone: () => boolean | Promise<boolean>, everyMs = 20): Promise<void> {
  const deadlineMs = Date.now() + WAIT_LIMIT_MS
  while (!(await isDone())) {
    if (Date.now() > deadlineMs) throw new Error(`Gave up waiting for ${isDone}`)
    await delay(everyMs)
  }
}

/** Runs `work` on a new node that has joined the given servers. */
export async function withNode<Dht extends KadDHT, Result>(
  { servers, onDisk }: { servers: readonly string[]; onDisk: boolean },
  service: (init: KadDHTInit) => (components: KadDHTComponents) => Dht,
  work: (node: Libp2p<{ dht: Dht }>) => Promise<Result>,
): Promise<Result> {
  const { createTestnet } =
    await built<typeof import('../../src/net/testnet/index.js')>('net/testnet/index.js')
  const folder = await mkdtemp(join(tmpdir(), 'softstate-announce-'))
  const datastore = onDisk ? new LevelDatastore(folder) : undefined
  const testnet = await createTestnet({ size: 0 })
  try {
    const node = await testnet.createNode({
      datastore,
      services: { dht: service(testnet.dhtInit) },
    })
    await Promise.all(servers.map((address) => node.dial(multiaddr(address))))
    const { routingTable } = node.services.dht as KadDHT as SingleKadDHT
    await until(() => routingTable.size >= Math.min(servers.length, REPLICAS))
    return await work(node)
  } finally {
    await testnet.stop()
    await datastore?.close()
    await rm(folder, { recursive: true })
  }
}

/** Announces with the drop-in service, until every receiver has answered for every CID. */
export async function announceWithSoftstate(
  servers: readonly string[],
  cids: CID[],
): Promise<{ peerId: string; seconds: number; cpuSeconds: number; records: number }> {
  const { sweepingDHT } = await built<typeof import('../../src/net/index.js')>('net/index.js')
  return withNode({ servers, onDisk: true }, sweepingDHT, async ({ peerId, services: { dht } }) => {
    const cost = await costOf(async () => {
      await dht.provideMany(cids)
      await until(() => dht.sweep.status().inFlight === 0)
    })
    return { peerId: `${peerId}`, ...cost, records: dht.sweep.status().recordsAccepted }
  })
}

export async function costOf(
  work: () => Promise<unknown>,
): Promise<{ seconds: number; cpuSeconds: number }> {
  const startMs = performance.now()
  const cpuBefore = process.cpuUsage()
  await work()
  const { user, system } = process.cpuUsage(cpuBefore)
  return { seconds: (performance.now() - startMs) / 1000, cpuSeconds: (user + system) / 1e6 }
}

/** Has a Kubo look up `sampleSize` different CIDs, and counts those that name the provider. */
export async function countFound(
  seekerApiUrl: string,
  { cids, peerId, sampleSize }: { cids: CID[]; peerId: string; sampleSize: number },
): Promise<number> {
  const chosen = new Set<number>()
  while (chosen.size < sampleSize) chosen.add(randomInt(cids.length))
  let found = 0
  for (const index of chosen) {
    const url = `${seekerApiUrl}/routing/findprovs?arg=${cids[index]}&num-providers=1`
    const lines = (await (await fetch(url, { method: 'POST' })).text()).trim().split('\n')
    const events = lines.map((line) => JSON.parse(line || '{}'))
    const isFound = events.some(
      ({ Type, Responses }) => Type === PROVIDER_EVENT && Responses[0].ID === peerId,
    )
    if (isFound) found++
  }
  return found
}

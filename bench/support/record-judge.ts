import { setTimeout as delay } from 'node:timers/promises'
import { noise } from '@libp2p/noise'
import { peerIdFromString } from '@libp2p/peer-id'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { distanceBetween } from '@softstate/core/internal'
import { createLibp2p } from 'libp2p'
import { DhtStream } from '../../src/net/dht/dht-stream.js'
import { ProvidersReply } from '../../src/net/dht/generated/dht.js'
import { kademliaPosition } from '../../src/net/dht/keyspace.js'
import { encodeRequest, GET_PROVIDERS } from '../../src/net/dht/messages.js'
import { REPLICAS } from './announcing.js'
import type { DistantServer } from './distant-swarm.js'

export const PROTOCOL = '/ipfs/lan/kad/1.0.0'
const POLL_MS = 100
const QUESTION_TIMEOUT_MS = 60_000
/** With no new record for this long, the rest have been skipped until the sender's next cycle. */
const QUIET_MS = 45_000

export interface Judge {
  /**
   * Watches until each key is at its 20 closest live servers, no more come, or `hasGivenUp`.
   * Gives the `performance.now()` of the last record that came, and how many of the 20 a key has
   * on average.
   */
  watch(hasGivenUp: () => boolean): Promise<{ lastAtMs: number; replicas: number }>
  stop(): Promise<void>
}

/** Asks the servers themselves, past the delay, so that one clock serves every sender. */
export async function startJudge(servers: DistantServer[], keys: Uint8Array[]): Promise<Judge> {
  const live = servers.filter(({ isSilent }) => !isSilent)
  const awaited = new Map(live.map((server) => [server, [] as Uint8Array[]]))
  for (const key of keys) {
    const distance = ({ peerId }: DistantServer): number =>
      distanceBetween(
        kademliaPosition(peerIdFromString(peerId).toMultihash().bytes),
        kademliaPosition(key),
      )
    const closest = live.toSorted((a, b) => distance(a) - distance(b)).slice(0, REPLICAS)
    for (const server of closest) awaited.get(server)?.push(key)
  }
  const node = await createLibp2p({
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    connectionMonitor: { enabled: false },
  })
  const watched = await Promise.all(
    [...awaited].map(async ([{ directAddress }, waiting]) => {
      const stream = await node.dialProtocol(multiaddr(directAddress), PROTOCOL)
      return { stream: new DhtStream(stream, 1 << 20), waiting }
    }),
  )

  async function watch(hasGivenUp: () => boolean): ReturnType<Judge['watch']> {
    let lastAtMs = Number.NaN
    let records = 0
    const isOver = (): boolean => hasGivenUp() || performance.now() - lastAtMs > QUIET_MS
    const watching = watched.map(async ({ stream, waiting }) => {
      // The content is new, so any provider is the sender.
      const takeNext = async (): Promise<boolean> => {
        const key = waiting.shift() as Uint8Array
        const reply = await stream.ask(
          encodeRequest(GET_PROVIDERS, key),
          AbortSignal.timeout(QUESTION_TIMEOUT_MS),
        )
        if (reply === undefined) throw new Error("A server ended the judge's stream")
        const isHeld = ProvidersReply.decode(reply).providers.length > 0
        if (!isHeld) waiting.push(key)
        else [lastAtMs, records] = [performance.now(), records + 1]
        return isHeld
      }
      // One question a poll while nothing comes, so that the judge takes little of the CPU.
      while (waiting.length > 0 && !isOver()) if (!(await takeNext())) await delay(POLL_MS)
      for (let left = waiting.length; left > 0; left--) await takeNext()
    })
    await Promise.all(watching)
    return { lastAtMs, replicas: records / keys.length }
  }
  return { watch, stop: async () => node.stop() }
}

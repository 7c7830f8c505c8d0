import type { Connection, Libp2p, Stream } from '@libp2p/interface'
import { Queue } from '@libp2p/utils'
import { BITSWAP_PROTOCOL } from './messages.js'
import { type BlockSource, Requester } from './requester.js'

/** Helia opens a stream for each message. This is its own limit. */
const MOST_STREAMS_PER_CONNECTION = 1_024
export const MOST_RESPONSES_AT_ONCE = 64
const LIMITS = { mostRequestBytes: 128 * 1024 * 1024, idleAfterMs: 120_000 }
const READER_FOR_MS = 60_000
const MOST_READERS = 10_000

export interface BitswapServer {
  status(): ServingStatus
  /** Whether it has no stream open, but for those on which it has long asked for nothing. */
  isIdle(connection: Connection): boolean
}

/** Answers Bitswap requests until the node stops. It never asks for a block, and stores none. */
export async function serveBitswap(
  node: Pick<Libp2p, 'handle'>,
  source: BlockSource,
  limits: Partial<typeof LIMITS> = {},
): Promise<BitswapServer> {
  const { mostRequestBytes, idleAfterMs } = { ...LIMITS, ...limits }
  const tally = new Tally()
  const requesters = new Map<Connection, Requester>()
  // The peers share the turns to be answered, and the memory for their requests.
  const turns = new Queue<void>({ concurrency: MOST_RESPONSES_AT_ONCE })
  let requestBytes = 0

  function admit(connection: Connection): Requester {
    const requester = new Requester(connection, {
      source,
      idleAfterMs,
      onSent: (peer, bytes) => tally.add(peer, bytes),
      inTurn: (work) => turns.add(work),
      onResize: (byBytes) => {
        if (requesters.has(connection)) requestBytes += byBytes
        if (requestBytes > mostRequestBytes) disconnectLargest()
      },
    })
    requesters.set(connection, requester)
    connection.addEventListener('close', () => forget(connection))
    return requester
  }

  function disconnectLargest(): void {
    const [[connection, largest]] = [...requesters].sort(([, a], [, b]) => b.bytes - a.bytes)
    forget(connection)
    largest.disconnect(new Error('Too many Bitswap requests are waiting'))
  }

  function forget(connection: Connection): void {
    requestBytes -= requesters.get(connection)?.bytes ?? 0
    requesters.delete(connection)
  }

  const listen = async (stream: Stream, connection: Connection): Promise<void> => {
    if (connection.status !== 'open') return
    await (requesters.get(connection) ?? admit(connection)).listen(stream)
  }
  await node.handle(BITSWAP_PROTOCOL, listen, { maxInboundStreams: MOST_STREAMS_PER_CONNECTION })
  return {
    status: () => tally.status(),
    isIdle: (connection) =>
      connection.streams.every((stream) => requesters.get(connection)?.idleStreams.has(stream)),
  }
}

/** Counts run from the start. */
export interface ServingStatus {
  /** Peers that were sent a block in the last minute. */
  readers: number
  /** How often a peer has become a reader. */
  visits: number
  blocks: number
  bytes: number
}

/** Counts what has been sent, and to how many. */
class Tally {
  /** Each reader's last block, the oldest first. */
  readonly #readAtMs = new Map<string, number>()
  readonly #totals = { visits: 0, blocks: 0, bytes: 0 }

  add(peer: string, bytes: number): void {
    this.#expire()
    if (!this.#readAtMs.delete(peer)) this.#totals.visits++
    this.#readAtMs.set(peer, performance.now())
    this.#totals.blocks++
    this.#totals.bytes += bytes
  }

  status(): ServingStatus {
    this.#expire()
    return { readers: this.#readAtMs.size, ...this.#totals }
  }

  #expire(): void {
    const sinceMs = performance.now() - READER_FOR_MS
    for (const [peer, atMs] of this.#readAtMs) {
      if (atMs > sinceMs && this.#readAtMs.size <= MOST_READERS) return
      this.#readAtMs.delete(peer)
    }
  }
}

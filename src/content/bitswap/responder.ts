import type { Connection, Libp2p } from '@libp2p/interface'
import { Queue } from '@libp2p/utils'
import type { BlockSource } from './answers.js'
import { BITSWAP_PROTOCOL } from './messages.js'
import { Requester } from './requester.js'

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
  const responder = new Responder(source, { ...LIMITS, ...limits })
  await node.handle(
    BITSWAP_PROTOCOL,
    (stream, connection) => responder.requesterAt(connection)?.listen(stream),
    { maxInboundStreams: MOST_STREAMS_PER_CONNECTION },
  )
  return { status: () => responder.tally.status(), isIdle: responder.isIdle }
}

/** Shares out among the peers the turns to be answered, and the memory for their requests. */
class Responder {
  readonly tally = new Tally()
  readonly #source: BlockSource
  readonly #limits: typeof LIMITS
  readonly #requesters = new Map<Connection, Requester>()
  readonly #turns = new Queue<void>({ concurrency: MOST_RESPONSES_AT_ONCE })
  #bytes = 0

  constructor(source: BlockSource, limits: typeof LIMITS) {
    this.#source = source
    this.#limits = limits
  }

  /** Undefined once the connection has closed. */
  requesterAt(connection: Connection): Requester | undefined {
    if (connection.status !== 'open') return undefined
    const known = this.#requesters.get(connection)
    if (known) return known
    const requester = new Requester(connection, {
      source: this.#source,
      onSent: (peer, bytes) => this.tally.add(peer, bytes),
      idleAfterMs: this.#limits.idleAfterMs,
      inTurn: (work) => this.#turns.add(work),
      onResize: (byBytes) => {
        if (this.#requesters.has(connection)) this.#bytes += byBytes
        if (this.#bytes > this.#limits.mostRequestBytes) this.#disconnectLargest()
      },
    })
    this.#requesters.set(connection, requester)
    connection.addEventListener('close', () => this.#forget(connection))
    return requester
  }

  readonly isIdle = (connection: Connection): boolean =>
    connection.streams.every((stream) => this.#requesters.get(connection)?.idleStreams.has(stream))

  #disconnectLargest(): void {
    const [connection, requester] = [...this.#requesters].reduce((largest, each) =>
      each[1].bytes > largest[1].bytes ? each : largest,
    )
    this.#forget(connection)
    requester.disconnect(new Error('Too many Bitswap requests are waiting'))
  }

  #forget(connection: Connection): void {
    this.#bytes -= this.#requesters.get(connection)?.bytes ?? 0
    this.#requesters.delete(connection)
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

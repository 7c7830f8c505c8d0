import type { Connection, Libp2p } from '@libp2p/interface'
import { Queue } from '@libp2p/utils'
import type { BlockSource } from './answers.js'
import { BITSWAP_PROTOCOL } from './messages.js'
import { Requester } from './requester.js'
import { type ServingStatus, Tally } from './tally.js'

/** Helia opens a stream for each message. This is its own limit. */
const MOST_STREAMS_PER_CONNECTION = 1_024
export const MOST_RESPONSES_AT_ONCE = 64
const LIMITS = { mostRequestBytes: 128 * 1024 * 1024, idleAfterMs: 120_000 }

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
      tally: this.tally,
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

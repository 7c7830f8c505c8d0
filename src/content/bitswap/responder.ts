import type { Connection, Libp2p, Stream } from '@libp2p/interface'
import { recent } from '../../runtime/recent.js'
import { BITSWAP_PROTOCOL, MOST_STREAMS_PER_CONNECTION } from './messages.js'
import { type BlockSource, Requester } from './requester.js'

export const MOST_RESPONSES_AT_ONCE = 64
const LIMITS = { mostRequestBytes: 128 * 1024 * 1024, idleAfterMs: 120_000 }
const READER_FOR_MS = 60_000
const MOST_READERS = 10_000
/** Blocks that come within this time share one look at the unmet wants, and one response. */
const GATHER_MS = 5

interface ServerOptions extends Partial<typeof LIMITS> {
  /** Hears each stream too: wants and blocks come in under one protocol, which has one handler. */
  fetcher?: { listen(stream: Stream, connection: Connection): unknown }
}

export interface BitswapServer {
  status(): ServingStatus
  /** Call it when the source has new blocks: peers may be waiting for them. */
  blocksAdded(): void
  /** For what a peer was sent by another protocol. */
  countSent(peer: string, bytes: number): void
  /** Whether it has no stream open, but for those on which it has long asked for nothing. */
  isIdle(connection: Connection): boolean
}

/** Answers Bitswap requests until the node stops. It never asks for a block, and stores none. */
export async function serveBitswap(
  node: Pick<Libp2p, 'handle'>,
  source: BlockSource,
  { fetcher, ...limits }: ServerOptions = {},
): Promise<BitswapServer> {
  const { mostRequestBytes, idleAfterMs } = { ...LIMITS, ...limits }
  const readers = recent<string, true>(MOST_READERS, { maxAgeMs: READER_FOR_MS })
  const totals = { visits: 0, blocks: 0, bytes: 0 }
  const requesters = new Map<Connection, Requester>()
  // The peers share the turns to be answered, and the memory for their requests.
  const inTurn = inTurns(MOST_RESPONSES_AT_ONCE)
  let requestBytes = 0
  let reviver: NodeJS.Timeout | undefined

  function countSent(peer: string, bytes: number): void {
    if (!readers.has(peer)) totals.visits++
    readers.set(peer, true)
    totals.bytes += bytes
  }

  function admit(connection: Connection): Requester {
    const requester = new Requester(connection, {
      source,
      idleAfterMs,
      onSent(peer, bytes) {
        totals.blocks++
        countSent(peer, bytes)
      },
      inTurn,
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
    fetcher?.listen(stream, connection)
    if (connection.status !== 'open') return
    await (requesters.get(connection) ?? admit(connection)).listen(stream)
  }
  await node.handle(BITSWAP_PROTOCOL, listen, { maxInboundStreams: MOST_STREAMS_PER_CONNECTION })
  return {
    countSent,
    status: () => ({ readers: [...readers.keys()].length, ...totals }),
    blocksAdded() {
      if (reviver) return
      reviver = setTimeout(() => {
        reviver = undefined
        for (const requester of requesters.values()) requester.revive()
      }, GATHER_MS).unref()
    },
    isIdle: (connection) =>
      connection.streams.every((stream) => requesters.get(connection)?.idleStreams.has(stream)),
  }
}

/** Runs so many jobs at once, and the others in order. libp2p's `Queue` costs timers and events for each. */
export function inTurns(atOnce: number): <Result>(work: () => Promise<Result>) => Promise<Result> {
  const waiting: Array<() => void> = []
  let jobs = 0
  return async (work) => {
    if (++jobs > atOnce) await new Promise<void>((resolve) => waiting.push(resolve))
    try {
      return await work()
    } finally {
      jobs--
      waiting.shift()?.()
    }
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

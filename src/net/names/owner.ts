import type { Libp2p, Stream } from '@libp2p/interface'
import { lpStream } from '@libp2p/utils'
import { LONGEST_TIMER_MS, withDeadline } from '@softstate/core/internal'
import { encode as lengthPrefixed } from 'it-length-prefixed'
import type { ReachingNode } from '../node/membership.js'
import { MAX_RECORD_BYTES, routingKey, type SignedRecord, verifyRecord } from './record.js'
import type { Named } from './target.js'

/** The reader says nothing. The name's owner sends its record, and then each new one. */
export const NAME_PROTOCOL = '/softstate/name/1.0.0'
const STREAMS_PER_CONNECTION = 4
const MAX_UNSENT_BYTES = 64 << 10
const MAX_UNREAD_BYTES = 1 << 20
const ANSWER_TIMEOUT_MS = 30_000

/** Answers for the node's own name, with no DHT. Call the result with each new record. */
export async function serveOwnName(node: Libp2p): Promise<(record: SignedRecord) => void> {
  const readers = new Set<Stream>()
  let frame: Uint8Array | undefined
  function tell(stream: Stream): void {
    try {
      // A reader that has stopped reading gets no longer queue. It can ask again.
      if (stream.writeBufferLength > MAX_UNSENT_BYTES) throw new Error('The reader has stalled')
      if (frame !== undefined) stream.send(frame)
    } catch (error) {
      stream.abort(error as Error)
    }
  }
  function onReader(stream: Stream): void {
    readers.add(stream)
    stream.addEventListener('close', () => readers.delete(stream))
    stream.addEventListener('message', () => stream.abort(new Error('A reader says nothing')))
    tell(stream)
  }
  await node.handle(NAME_PROTOCOL, onReader, { maxInboundStreams: STREAMS_PER_CONNECTION })
  return ({ bytes }) => {
    frame = lengthPrefixed.single(bytes).subarray()
    readers.forEach(tell)
  }
}

/**
 * The owner's record, and each later one, until it has had nothing new for `quietMs`.
 *
 * @throws If the owner cannot be reached, does not answer, or leaves.
 */
export async function* recordsFromOwner(
  node: ReachingNode,
  { name, address }: Named,
  signal: AbortSignal,
  quietMs = LONGEST_TIMER_MS,
): AsyncGenerator<SignedRecord, void> {
  const connection = await node.services.reachability.connect(address ?? name, { signal })
  const deadline = { signal, timeoutMs: ANSWER_TIMEOUT_MS, what: 'Its answer' }
  const stream = await withDeadline(deadline, (signal) =>
    connection.newStream(NAME_PROTOCOL, { signal }),
  ).catch((error) => {
    // A peer that lost power leaves a connection that looks open, and would be used again.
    if (error.name === 'TimeoutError') connection.abort(error)
    throw error
  })
  const frames = lpStream(stream, {
    maxDataLength: MAX_RECORD_BYTES,
    maxBufferSize: MAX_UNREAD_BYTES,
  })
  const quiet = { signal, timeoutMs: quietMs, what: 'The next record' }
  try {
    for (;;) {
      const frame = await withDeadline(quiet, (signal) => frames.read({ signal }))
      yield await verifyRecord(routingKey(name), frame.slice())
    }
  } catch (error) {
    if (signal.aborted || (error as Error).name !== 'TimeoutError') throw error
  } finally {
    stream.abort(new Error('The reader has left'))
  }
}

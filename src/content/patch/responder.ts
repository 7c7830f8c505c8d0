import { once } from 'node:events'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import type { Connection, Libp2p, Stream } from '@libp2p/interface'
import { TokenBucket } from '@softstate/core/internal'
import * as lengthPrefixed from 'it-length-prefixed'
import { recent } from '../../runtime/recent.js'
import type { BlockSource } from '../bitswap/requester.js'
import { inTurns } from '../bitswap/responder.js'
import {
  answerTo,
  decodeQuestion,
  LARGEST_QUESTION_BYTES,
  PATCH_PROTOCOL,
  type Question,
} from './messages.js'

/** The peers take turns, and each has one question in work. So this many blocks are in memory. */
const MOST_READS_AT_ONCE = 8
/** One more than is used, since a stream may be opened before the last is known to be closed. */
const MOST_STREAMS_PER_CONNECTION = 2
const MOST_PACED_PEERS = 10_000
const LIMITS = {
  /** Of one stream: the questions that wait. */
  mostQuestionBytes: 1024 * 1024,
  /** Of all streams: those, and the answers that their peers have not taken. */
  mostHeldBytes: 64 * 1024 * 1024,
  /** Of one peer: what is read for it and not sent, which no slow link holds back. */
  unsentBytesPerSecond: 128 * 1024 * 1024,
  burstBytes: 1024 * 1024 * 1024,
  idleAfterMs: 60_000,
}

/** Answers questions about the blocks of `source`, until the node stops. */
export async function servePatches(
  node: Pick<Libp2p, 'handle'>,
  source: BlockSource,
  onSent: (peer: string, bytes: number) => void,
  limits: Partial<typeof LIMITS> = {},
): Promise<void> {
  const { mostQuestionBytes, mostHeldBytes, unsentBytesPerSecond, burstBytes, idleAfterMs } = {
    ...LIMITS,
    ...limits,
  }
  const inTurn = inTurns(MOST_READS_AT_ONCE)
  const allowances = recent<string, TokenBucket>(MOST_PACED_PEERS)
  let heldBytes = 0

  function allowanceOf(peer: string): TokenBucket {
    const allowance =
      allowances.get(peer) ?? new TokenBucket(unsentBytesPerSecond, burstBytes, performance.now())
    allowances.set(peer, allowance)
    return allowance
  }

  async function answer(question: Question, peer: string): Promise<Uint8Array> {
    const block = await source.read(question.id, peer)
    let unsentBytes = block?.length ?? 0
    try {
      const bytes = answerTo(question, block)
      unsentBytes -= bytes.length
      return bytes
    } finally {
      allowanceOf(peer).spend(unsentBytes, performance.now())
    }
  }

  /** Always a turn of the event loop, since a source may read without one. */
  function pace(peer: string, signal: AbortSignal): Promise<void> {
    const waitMs = allowanceOf(peer).waitMs(0, performance.now())
    return waitMs > 0 ? sleep(waitMs, undefined, { signal }) : nextTurn(undefined, { signal })
  }

  /** A stream that breaks the format or a limit is reset, and its peer falls back on Bitswap. */
  async function listen(stream: Stream, connection: Connection): Promise<void> {
    const peer = `${connection.remotePeer}`
    const idle = setTimeout(() => stream.abort(new Error('Idle stream')), idleAfterMs).unref()
    const closer = new AbortController()
    const held = { questions: 0, answers: 0 }
    const hold = (kind: keyof typeof held, bytes: number): void => {
      held[kind] += bytes
      heldBytes += bytes
      if (bytes > 0 && (held.questions > mostQuestionBytes || heldBytes > mostHeldBytes))
        stream.abort(new Error('Too many questions or answers are waiting'))
    }
    const { signal } = closer
    stream.addEventListener('close', () => closer.abort())
    stream.addEventListener('message', ({ data }) => hold('questions', data.byteLength), { signal })
    try {
      const options = { maxDataLength: LARGEST_QUESTION_BYTES }
      for await (const message of lengthPrefixed.decode(stream, options)) {
        await pace(peer, signal)
        idle.refresh()
        const question = decodeQuestion(message.subarray())
        const bytes = await inTurn(() => answer(question, peer))
        hold('questions', -lengthPrefixed.encode.single(message).byteLength)
        hold('answers', bytes.length)
        stream.send(lengthPrefixed.encode.single(bytes))
        while (stream.writableNeedsDrain) {
          await once(stream, 'drain', { signal })
          idle.refresh()
        }
        hold('answers', -bytes.length)
        if (bytes.length > 0) onSent(peer, bytes.length)
      }
      await stream.close({ signal })
    } catch (error) {
      stream.abort(error as Error)
    } finally {
      clearTimeout(idle)
      closer.abort()
      heldBytes -= held.questions + held.answers
    }
  }

  await node.handle(PATCH_PROTOCOL, listen, { maxInboundStreams: MOST_STREAMS_PER_CONNECTION })
}

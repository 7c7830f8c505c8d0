import { once } from 'node:events'
import type { Connection, Libp2p, Stream } from '@libp2p/interface'
import * as lengthPrefixed from 'it-length-prefixed'
import type { CID } from 'multiformats/cid'
import type { BlockId } from '../unixfs/block.js'
import { type Answer, encodeResponse } from './messages.js'
import { Wantlist } from './wantlist.js'

export const BITSWAP_PROTOCOL = '/ipfs/bitswap/1.2.0'

export const LARGEST_REQUEST_BYTES = 512 * 1024
export const MOST_STREAMS_PER_CONNECTION = 32
export const MOST_STREAMS = 512
export const MOST_CONNECTIONS_SERVED = 64
/** A response is closed at this size, so with its last block it stays under the protocol's 4 MiB. */
const FULL_RESPONSE_BYTES = 512 * 1024
const MOST_ANSWERS_PER_RESPONSE = 256
const SEND_TIMEOUT_MS = 60_000
const IDLE_TIMEOUT_MS = 120_000
const CID_V0_PREFIX = Uint8Array.of(0x00, 0x70, 0x12, 0x20)

interface BlockSource {
  has(id: BlockId): boolean
  read(id: BlockId): Promise<Uint8Array | undefined>
}

/** Answers Bitswap requests until the node stops. It never asks for a block, and stores none. */
export async function serveBitswap(
  node: Pick<Libp2p, 'handle'>,
  source: BlockSource,
): Promise<void> {
  const responder = new Responder(source)
  await node.handle(
    BITSWAP_PROTOCOL,
    (stream, connection) => responder.listen(stream, connection),
    {
      maxInboundStreams: MOST_STREAMS_PER_CONNECTION,
    },
  )
}

class Responder {
  readonly #source: BlockSource
  /** A connection is here only while it is being answered. */
  readonly #serving = new Map<Connection, Wantlist>()
  #streams = 0

  constructor(source: BlockSource) {
    this.#source = source
  }

  /** A stream that breaks a limit or the format is reset, which costs no other peer anything. */
  async listen(stream: Stream, connection: Connection): Promise<void> {
    const idle = setTimeout(() => stream.abort(new Error('Idle stream')), IDLE_TIMEOUT_MS).unref()
    try {
      if (++this.#streams > MOST_STREAMS) throw new Error('Too many Bitswap streams')
      const messages = lengthPrefixed.decode(stream, { maxDataLength: LARGEST_REQUEST_BYTES })
      for await (const message of messages) {
        idle.refresh()
        const wantlist = this.#serving.get(connection) ?? new Wantlist()
        wantlist.apply(message.subarray(), (id) => this.#source.has(id))
        if (wantlist.size === 0 || this.#serving.has(connection)) continue
        if (this.#serving.size >= MOST_CONNECTIONS_SERVED) throw new Error('Too many Bitswap peers')
        void this.#answer(connection, wantlist)
      }
      await stream.close()
    } catch (error) {
      stream.abort(error as Error)
    } finally {
      clearTimeout(idle)
      this.#streams--
    }
  }

  /** Reads the next blocks only when the peer has taken the last ones. Never rejects. */
  async #answer(connection: Connection, wantlist: Wantlist): Promise<void> {
    this.#serving.set(connection, wantlist)
    let stream: Stream | undefined
    const stalled = new AbortController()
    const { signal } = stalled
    const deadline = setTimeout(() => stalled.abort(), SEND_TIMEOUT_MS).unref()
    try {
      while (wantlist.size > 0) {
        // Bitswap answers on a stream of the sender's own, and not on the request's.
        stream = await connection.newStream(BITSWAP_PROTOCOL, { signal })
        stream.addEventListener('close', ({ error }) => error && stalled.abort())
        while (wantlist.size > 0) {
          deadline.refresh()
          const response = encodeResponse(await this.#nextAnswers(wantlist))
          stream.send(lengthPrefixed.encode.single(response))
          // Not `onDrain`, which waits only the first time that it is called on a stream.
          while (stream.writableNeedsDrain) await once(stream, 'drain', { signal })
        }
        await stream.close({ signal })
      }
    } catch (error) {
      stream?.abort(error as Error)
    } finally {
      clearTimeout(deadline)
      this.#serving.delete(connection)
    }
  }

  async #nextAnswers(wantlist: Wantlist): Promise<Answer[]> {
    const answers: Answer[] = []
    let bytes = 0
    while (answers.length < MOST_ANSWERS_PER_RESPONSE && bytes < FULL_RESPONSE_BYTES) {
      const want = wantlist.take()
      if (!want) break
      const data = want.wantsBytes ? await this.#source.read(want.id) : undefined
      const isHeld = !want.wantsBytes && this.#source.has(want.id)
      if (data) answers.push({ prefix: prefixOf(want.cid), data })
      else if (isHeld || want.sendDontHave) answers.push({ cid: want.cid.bytes, isHeld })
      bytes += data?.length ?? 0
    }
    return answers
  }
}

/** All of a CID but its digest, which the receiver works out from the block. */
function prefixOf(cid: CID): Uint8Array {
  return cid.version === 0 ? CID_V0_PREFIX : cid.bytes.slice(0, -cid.multihash.size)
}

import { once } from 'node:events'
import type { Connection, Stream } from '@libp2p/interface'
import { withDeadline } from '@softstate/core/internal'
import * as lengthPrefixed from 'it-length-prefixed'
import type { Uint8ArrayList } from 'uint8arraylist'
import { BITSWAP_PROTOCOL } from './messages.js'

const STALL_TIMEOUT_MS = 60_000

/** Sends messages to one peer. Bitswap answers on a stream of the sender's own. */
export class Sender {
  readonly #connection: Connection
  #open: { stream: Stream; closed: AbortSignal } | undefined

  constructor(connection: Connection) {
    this.#connection = connection
  }

  /** Resolves when the peer has made room for all of it. After a failure, the next gets a new stream. */
  async send(message: Uint8Array | Uint8ArrayList): Promise<void> {
    if (!this.#open || this.#open.closed.aborted) this.#open = await this.#openStream()
    const { stream, closed } = this.#open
    try {
      stream.send(lengthPrefixed.encode.single(message))
      // Not `onDrain`, which waits only the first time that it is called on a stream.
      while (stream.writableNeedsDrain) {
        await unlessStalled((signal) => once(stream, 'drain', { signal }), closed)
      }
    } catch (error) {
      stream.abort(error as Error)
      throw error
    }
  }

  /** Never rejects. */
  async close(): Promise<void> {
    const stream = this.#open?.stream
    this.#open = undefined
    if (!stream) return
    await unlessStalled((signal) => stream.close({ signal })).catch((error) => stream.abort(error))
  }

  async #openStream(): Promise<{ stream: Stream; closed: AbortSignal }> {
    const stream = await unlessStalled((signal) =>
      this.#connection.newStream(BITSWAP_PROTOCOL, { signal }),
    )
    const closer = new AbortController()
    stream.addEventListener('close', () => closer.abort())
    return { stream, closed: closer.signal }
  }
}

/** Each step has the whole time, so a slow peer is never taken for a stalled one. */
function unlessStalled<Result>(
  step: (signal: AbortSignal) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  return withDeadline({ timeoutMs: STALL_TIMEOUT_MS, what: 'A Bitswap peer', signal }, step)
}

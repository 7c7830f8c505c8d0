import type { Stream } from '@libp2p/interface'
import { type LengthPrefixedStream, lpStream } from '@libp2p/utils'

const LENGTH_PREFIX_BYTES = 4
const OVERSIZED = new Set([
  'InvalidDataLengthError',
  'InvalidDataLengthLengthError',
  'StreamBufferError',
])

export function isOversized(error: unknown): boolean {
  return OVERSIZED.has((error as Error).name)
}

/** A DHT stream on which each write is answered by one reply of bounded size. */
export class DhtStream {
  readonly #stream: Stream
  readonly #replies: LengthPrefixedStream

  constructor(stream: Stream, maxReplyBytes: number) {
    this.#stream = stream
    this.#replies = lpStream(stream, {
      maxDataLength: maxReplyBytes,
      maxBufferSize: maxReplyBytes + LENGTH_PREFIX_BYTES,
    })
  }

  get isOpen(): boolean {
    return this.#stream.status === 'open' && this.#stream.remoteWriteStatus === 'writable'
  }

  /** Resolves with the reply, or with undefined if the peer reset or closed the stream instead. */
  async ask(frames: Uint8Array, signal: AbortSignal): Promise<Uint8Array | undefined> {
    try {
      // No wait for a drain: the reply comes only after the peer has read all of this.
      this.#stream.send(frames)
      return (await this.#replies.read({ signal })).subarray()
    } catch (error) {
      this.#stream.abort(error as Error)
      if (signal.aborted || isOversized(error)) throw error
      return undefined
    }
  }

  /** Call only with no reply pending: a js server drops the records that it has not read yet. */
  close(): void {
    this.#stream.close().catch((error) => this.#stream.abort(error))
  }
}

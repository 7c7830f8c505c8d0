import type { Connection, Stream } from '@libp2p/interface'
import * as lengthPrefixed from 'it-length-prefixed'
import { encodeQuestion, LARGEST_BLOCK_BYTES, PATCH_PROTOCOL, type Question } from './messages.js'

/** Checks are counted, and not the time, so that a pause of this process is not the holder's fault. */
const CHECK_MS = 500
const MOST_SILENT_CHECKS = 10
/** So much counts as progress though no answer is whole. A trickle does not. */
const PROGRESS_BYTES = 32 * 1024

/** Puts questions to one holder, which answers them in order. */
export class Asker {
  readonly #connection: Connection
  readonly #waiting: Array<{ resolve(answer: Uint8Array): void; reject(error: unknown): void }> = []
  #open: { stream: Promise<Stream>; closer: AbortController } | undefined
  #silentChecks = 0
  #heardBytes = 0

  constructor(connection: Connection) {
    this.#connection = connection
  }

  /** Rejects if the holder does not speak the protocol, breaks it, falls silent or is gone. */
  ask(question: Question): Promise<Uint8Array> {
    if (this.#waiting.length === 0) this.#silentChecks = 0
    this.#open ??= this.#openStream()
    const { stream, closer } = this.#open
    stream
      .then((open) => open.send(lengthPrefixed.encode.single(encodeQuestion(question))))
      .catch((error) => closer.abort(error))
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }))
  }

  /** The holder has sent so many bytes, here or by Bitswap: on a slow link an answer waits behind those. */
  heard(bytes: number): void {
    this.#heardBytes += bytes
    if (this.#heardBytes < PROGRESS_BYTES) return
    this.#heardBytes = 0
    this.#silentChecks = 0
  }

  close(): void {
    this.#open?.closer.abort(new Error('The holder is no longer asked'))
  }

  /** A stream with no question is closed after the same silence, so that the connection counts as idle. */
  #openStream(): { stream: Promise<Stream>; closer: AbortController } {
    const closer = new AbortController()
    const { signal } = closer
    const stream = this.#connection.newStream(PATCH_PROTOCOL, { signal })
    const timer = setInterval(() => {
      if (++this.#silentChecks >= MOST_SILENT_CHECKS) closer.abort(new Error('No answer came'))
    }, CHECK_MS).unref()
    signal.addEventListener('abort', () => {
      clearInterval(timer)
      this.#open = undefined
      for (const { reject } of this.#waiting.splice(0)) reject(signal.reason)
      stream.then((open) => open.abort(signal.reason)).catch(() => {})
    })
    stream.then((open) => this.#listen(open, signal)).catch((error) => closer.abort(error))
    return { stream, closer }
  }

  async #listen(stream: Stream, signal: AbortSignal): Promise<never> {
    stream.addEventListener('message', ({ data }) => this.heard(data.byteLength))
    const options = { maxDataLength: LARGEST_BLOCK_BYTES }
    for await (const answer of lengthPrefixed.decode(stream, options)) {
      signal.throwIfAborted()
      const asked = this.#waiting.shift()
      if (asked === undefined) throw new Error('An answer came to no question')
      this.#silentChecks = 0
      asked.resolve(answer.subarray())
    }
    throw new Error('The holder ended the stream')
  }
}

import type { ServerResponse } from 'node:http'
import { raceSignal } from 'race-signal'
import { fitting, readRange } from '../../content/unixfs/reader.js'
import { shareThread } from '../../files/io/walk.js'
import type { Reading } from './reading.js'
import type { Resource } from './site.js'

/** A write holds its block until the reader has taken it. Further writes are of copied slices. */
const MOST_WHOLE_WRITES = 32
const SLICE_BYTES = 256 * 1024
/** When a slice takes this long, its block is given up, and read again for the next. */
const SLOW_READER_MS = 100
const STALLED_READER_MS = 300_000

/** A response but for its body, which is the bytes from `start` up to `end`. */
export interface Reply {
  status: number
  headers: Record<string, string>
  start: number
  end: number
}

interface Sending {
  response: ServerResponse
  reading: Reading
  /** Aborts when the response closes. */
  signal: AbortSignal
  onSent(bytes: number): void
}

/** Sends bodies at their readers' pace, in little memory however many readers are slow. */
export class BodySender {
  #wholeWrites = 0

  async send(resource: Resource, reply: Reply, sending: Sending): Promise<void> {
    const { response, reading, signal, onSent } = sending
    let at = reply.start
    let slice: Buffer | undefined

    function writeHead(): void {
      if (!response.headersSent) response.writeHead(reply.status, reply.headers)
    }

    async function write(bytes: Uint8Array): Promise<void> {
      // Only now, so that a first block which nobody sends can still get its status.
      writeHead()
      await untilTaken(response, bytes, signal)
      at += bytes.length
      onSent(bytes.length)
    }

    /** False if the chunk was given up. */
    async function writeSlices(chunk: Uint8Array): Promise<boolean> {
      let isHeld = true
      slice ??= Buffer.allocUnsafeSlow(SLICE_BYTES)
      for (let from = 0; from < chunk.length && isHeld; from += SLICE_BYTES) {
        const part = chunk.subarray(from, from + SLICE_BYTES)
        slice.set(part)
        const slow = setTimeout(() => {
          isHeld = !reading.releaseIfCached()
        }, SLOW_READER_MS)
        await write(slice.subarray(0, part.length)).finally(() => clearTimeout(slow))
      }
      return isHeld
    }

    while (at < reply.end) {
      for await (const chunk of bodyOf(reading, resource, at, reply.end)) {
        if (this.#wholeWrites < MOST_WHOLE_WRITES || chunk.length <= SLICE_BYTES) {
          this.#wholeWrites++
          await write(chunk).finally(() => this.#wholeWrites--)
        } else if (!(await writeSlices(chunk))) break
        await shareThread()
      }
    }
    reading.release()
    writeHead()
    response.end()
  }
}

async function* bodyOf(
  { load, ahead }: Reading,
  { content, path, size }: Resource,
  start: number,
  end: number,
): AsyncGenerator<Uint8Array> {
  if (content instanceof Uint8Array) return yield content.subarray(start, end)
  const file = fitting(await load(content, path), size, path)
  yield* readRange(load, file, path, { start, end, ahead })
}

/** Resolves once the system has taken the bytes, so that their buffer may be used again. */
async function untilTaken(
  response: ServerResponse,
  bytes: Uint8Array,
  signal: AbortSignal,
): Promise<void> {
  const stalled = setTimeout(() => response.destroy(), STALLED_READER_MS)
  // After an error the reader has left, and the abort ends the wait.
  const taken = new Promise<void>((resolve) =>
    response.write(bytes, (error) => (error ? response.destroy() : resolve())),
  )
  await raceSignal(taken, signal).finally(() => clearTimeout(stalled))
}

import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import type { Stream } from '@libp2p/interface'

/** What yamux may still deliver to a stream once it is paused: its largest window. */
const PAUSED_STREAM_BYTES = 16 << 20
/** Time that the relay may make up for, or else every late timer would lower its rate. */
const SLACK_MS = 100

/**
 * Holds what a relay carries, over all its circuits, to one rate. The stock relay would read as
 * fast as a peer sends, and keep in memory whatever the other end has not taken.
 */
export class RelayMeter {
  readonly counts = { circuits: 0, relayedBytes: 0 }
  readonly #bytesPerMs: number
  /** When all that was carried so far is paid for. Circuits get their turns in this order. */
  #paidAtMs = 0

  constructor(bytesPerSecond: number) {
    this.#bytesPerMs = bytesPerSecond / 1000
  }

  /** Takes the two streams that the relay has joined. */
  add(one: Stream, other: Stream): void {
    if (one.status !== 'open') return
    this.counts.circuits++
    one.addEventListener('close', () => this.counts.circuits--, { once: true })
    this.#pace(one, other)
    this.#pace(other, one)
  }

  #pace(from: Stream, to: Stream): void {
    from.maxReadBufferLength = PAUSED_STREAM_BYTES
    from.addEventListener('message', ({ data: { byteLength } }) => {
      const nowMs = performance.now()
      this.counts.relayedBytes += byteLength
      this.#paidAtMs = Math.max(this.#paidAtMs, nowMs - SLACK_MS) + byteLength / this.#bytesPerMs
      const waitMs = this.#paidAtMs - nowMs
      if (from.readStatus !== 'readable' || (waitMs <= 0 && !to.writableNeedsDrain)) return
      holdBack(from, to, waitMs).catch((error) => from.abort(error))
    })
  }
}

async function holdBack(from: Stream, to: Stream, waitMs: number): Promise<void> {
  from.pause()
  await sleep(Math.max(waitMs, 0), undefined, { ref: false })
  // After a drain the relay sends what it has queued, which may fill the stream again.
  while (to.writableNeedsDrain) await to.onDrain().then(() => nextTurn())
  if (from.readStatus === 'paused') from.resume()
}

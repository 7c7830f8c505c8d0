import type { PeerInfo } from '@libp2p/interface'
import { withDeadline } from './deadline.js'
import { deliver, type Receiver } from './delivery.js'
import { DhtStream } from './dht-stream.js'
import { openDhtStream } from './dialer.js'
import type { KadInternals } from './internals.js'
import { listsProvider, MAX_PROVIDERS_REPLY_BYTES, RecordEncoder } from './messages.js'

/** js servers do not push back, and reset a stream with 4 MiB unread. */
export const WINDOW_RECORDS = 1_000
const WINDOW_BYTES = 1 << 20
/** js servers reset a stream that has been idle for ten seconds. */
const IDLE_STREAM_MS = 5_000
/** A well-formed key that names no content. */
const NEUTRAL_KEY = Uint8Array.of(0x12, 32, ...new Uint8Array(32))

interface RecordSenderOptions {
  replyTimeoutMs: number
  contact(receiver: string): Promise<PeerInfo>
}

/** Sends provider records, on one stream for each receiver that is kept between batches. */
export class RecordSender {
  readonly #dht: KadInternals
  readonly #options: RecordSenderOptions
  readonly #idle = new Map<string, { stream: DhtStream; timer: ReturnType<typeof setTimeout> }>()

  constructor(dht: KadInternals, options: RecordSenderOptions) {
    this.#dht = dht
    this.#options = options
  }

  send(
    receiver: string,
    keys: readonly Uint8Array[],
    { addresses, signal }: { addresses: Uint8Array[]; signal: AbortSignal },
  ): Promise<boolean[]> {
    const self = this.#dht.components.peerId.toMultihash().bytes
    const encoder = new RecordEncoder(self, addresses)
    const ask = (frames: Uint8Array): Promise<Uint8Array | undefined> =>
      this.#ask(receiver, frames, signal)
    const offerOnce: Receiver['offer'] = async (window) => {
      // Any key will do, and a peer that stores only some cannot know which will be asked.
      const probe = window[Math.floor(Math.random() * window.length)]
      const reply = await ask(encoder.window(window, probe))
      if (reply === undefined) return 'reset'
      return listsProvider(reply, probe, self) ? 'stored' : 'ignored'
    }
    return deliver(
      {
        windowSize: Math.min(WINDOW_RECORDS, Math.ceil(WINDOW_BYTES / encoder.maxRecordBytes)),
        offer: async (window) => {
          const outcome = await offerOnce(window)
          if (outcome !== 'ignored') return outcome
          // A js server lets a provider's addresses expire after an hour, and stops listing it.
          // It takes them again only from a new stream.
          this.release(receiver)
          return offerOnce(window)
        },
        responds: async () => (await ask(encoder.window([], NEUTRAL_KEY))) !== undefined,
      },
      keys,
    )
  }

  /** Closes the stream kept for `receiver`, or for all of them. */
  release(receiver?: string): void {
    const receivers = receiver === undefined ? [...this.#idle.keys()] : [receiver]
    for (const name of receivers) this.#takeIdle(name)?.close()
  }

  #ask(receiver: string, frames: Uint8Array, outer: AbortSignal): Promise<Uint8Array | undefined> {
    const { replyTimeoutMs: timeoutMs, contact } = this.#options
    const deadline = { signal: outer, timeoutMs, what: `Sending records to ${receiver}` }
    return withDeadline(deadline, async (signal) => {
      let stream = this.#takeIdle(receiver)
      if (!stream?.isOpen) {
        stream?.close()
        const opened = await openDhtStream(this.#dht, await contact(receiver), signal)
        stream = new DhtStream(opened, MAX_PROVIDERS_REPLY_BYTES)
      }
      const reply = await stream.ask(frames, signal)
      if (reply !== undefined) this.#keep(receiver, stream)
      return reply
    })
  }

  #keep(receiver: string, stream: DhtStream): void {
    this.release(receiver)
    const timer = setTimeout(() => this.release(receiver), IDLE_STREAM_MS)
    this.#idle.set(receiver, { stream, timer })
  }

  #takeIdle(receiver: string): DhtStream | undefined {
    const idle = this.#idle.get(receiver)
    this.#idle.delete(receiver)
    clearTimeout(idle?.timer)
    return idle?.stream
  }
}

import { withDeadline } from '@softstate/core/internal'
import type { KadInternals } from '../internals.js'
import type { DhtClient } from './client.js'
import { deliver, type Outcome } from './delivery.js'
import { type DhtStream, isOversized } from './dht-stream.js'
import { encodeRequest, GET_PROVIDERS, type Listing, listingOf, RecordEncoder } from './messages.js'

/** js servers do not push back, and reset a stream with 4 MiB unread. */
export const WINDOW_RECORDS = 1_000
const WINDOW_BYTES = 1 << 20
/** js servers reset a stream that has been idle for ten seconds. */
const IDLE_STREAM_MS = 5_000
/** Of libp2p's `maxConnections`. A kept stream holds its connection open. */
const SHARE_OF_IDLE_STREAMS = 1 / 4

/** Sends a record for each key of `window`, then asks for the providers of `probe`. */
type Ask = (window: readonly Uint8Array[], probe: Uint8Array) => Promise<Listing | 'reset'>

/** Sends provider records, on one stream for each receiver that is kept between batches. */
export class RecordSender {
  readonly #dht: KadInternals
  readonly #client: DhtClient
  readonly #replyTimeoutMs: number
  readonly #idle = new Map<string, { stream: DhtStream; timer: ReturnType<typeof setTimeout> }>()

  constructor(dht: KadInternals, client: DhtClient, replyTimeoutMs: number) {
    this.#dht = dht
    this.#client = client
    this.#replyTimeoutMs = replyTimeoutMs
  }

  send(
    receiver: string,
    keys: readonly Uint8Array[],
    { addresses, signal }: { addresses: Uint8Array[]; signal: AbortSignal },
  ): Promise<boolean[]> {
    const self = this.#dht.components.peerId.toMultihash().bytes
    const encoder = new RecordEncoder(self, addresses)
    const ask: Ask = async (window, probe) => {
      const reply = await this.#ask(receiver, encoder.window(window, probe), signal)
      return reply === undefined ? 'reset' : listingOf(reply, probe, self)
    }
    return deliver(
      {
        windowSize: Math.min(WINDOW_RECORDS, Math.ceil(WINDOW_BYTES / encoder.maxRecordBytes)),
        offer: (window) => this.#confirm(receiver, ask, window),
        responds: async () => (await ask([], unusedKey())) !== 'reset',
      },
      keys,
    )
  }

  /**
   * Whether a stranger who asks `server` for the providers of `key` hears of this node. It asks on
   * a stream of its own, with no record before the question. A list so long that it may have been
   * cut counts as a yes, since sending the record again would not change it.
   */
  async isListedAt(server: string, key: Uint8Array, signal: AbortSignal): Promise<boolean> {
    const self = this.#dht.components.peerId.toMultihash().bytes
    try {
      const request = encodeRequest(GET_PROVIDERS, key)
      const reply = await this.#client.ask(server, GET_PROVIDERS, request, signal)
      // A js server resets the stream when it has forgotten a provider's addresses.
      return reply !== undefined && listingOf(reply, key, self) !== 'missing'
    } catch (error) {
      if (isOversized(error)) return true
      throw error
    }
  }

  /** Closes the stream kept for `receiver`, or for all of them. */
  release(receiver?: string): void {
    const receivers = receiver === undefined ? [...this.#idle.keys()] : [receiver]
    for (const name of receivers) this.#takeIdle(name)?.close()
  }

  /**
   * Sends a window of records and finds out whether the server took it. ADD_PROVIDER has no reply,
   * so the proof is an answer to GET_PROVIDERS, which comes only after the window was read.
   *
   * A healthy server can fail that question for one key: a popular CID has more providers than a
   * reply holds, and a js server resets the stream if it has forgotten any of them.
   */
  async #confirm(receiver: string, ask: Ask, window: readonly Uint8Array[]): Promise<Outcome> {
    const askAbout = (records: readonly Uint8Array[], index: number): ReturnType<Ask> =>
      ask(records, window[index % window.length]).catch((error) => {
        if (isOversized(error)) return 'reset'
        throw error
      })
    // Any key will do, and a peer that stores only some cannot know which will be asked.
    const probe = Math.floor(Math.random() * window.length)
    const first = await askAbout(window, probe)
    if (first === 'listed') return 'stored'
    // A key that nobody provides tells a bad record from a bad question.
    if (first === 'reset' && (await ask(window, unusedKey())) === 'reset') return 'reset'
    // A js server lets a provider's addresses expire after an hour, and stops listing it.
    // It takes them again only from a new stream.
    if (first !== 'reset') this.release(receiver)
    const second = await askAbout(first === 'reset' ? [] : window, probe + 1)
    return second === 'missing' ? 'ignored' : 'stored'
  }

  #ask(receiver: string, frames: Uint8Array, outer: AbortSignal): Promise<Uint8Array | undefined> {
    const timeoutMs = this.#replyTimeoutMs
    const deadline = { signal: outer, timeoutMs, what: `Sending records to ${receiver}` }
    return withDeadline(deadline, async (signal) => {
      let stream = this.#takeIdle(receiver)
      if (!stream?.isOpen) {
        stream?.close()
        stream = await this.#client.openStream(receiver, GET_PROVIDERS, signal)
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
    const most = this.#dht.components.connectionManager.getMaxConnections() * SHARE_OF_IDLE_STREAMS
    if (this.#idle.size > most) this.release(this.#idle.keys().next().value)
  }

  #takeIdle(receiver: string): DhtStream | undefined {
    const idle = this.#idle.get(receiver)
    this.#idle.delete(receiver)
    clearTimeout(idle?.timer)
    return idle?.stream
  }
}

/** A well-formed sha2-256 multihash that names no content. */
function unusedKey(): Uint8Array {
  return Uint8Array.of(0x12, 32, ...crypto.getRandomValues(new Uint8Array(32)))
}

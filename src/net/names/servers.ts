import { once } from 'node:events'
import type { PeerId } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { withDeadline } from '@softstate/core/internal'
import { encode as lengthPrefixed } from 'it-length-prefixed'
import { equals } from 'multiformats/bytes'
import { DhtStream } from '../dht/dht-stream.js'
import { openDhtStream } from '../dht/dialer.js'
import { MAX_PEERS_REPLY_BYTES } from '../dht/messages.js'
import { PeerFinder } from '../dht/peer-finder.js'
import { internalsOf, type KadInternals } from '../internals.js'
import { ValueMessage } from './generated/values.js'
import { routingKey, type SignedRecord, verifyRecord } from './record.js'

const PUT_VALUE = 0
const GET_VALUE = 1
const QUERY_TIMEOUT_MS = 10_000
const ADDRESS_LIFETIME_MS = 10 * 60_000

export interface ServerAnswer {
  server: PeerId
  /** Undefined if it has none that is valid. */
  record: SignedRecord | undefined
}

/**
 * The DHT servers closest to a name. kad-dht's own `get` and `put` would miss some of them, count
 * this node's copy as an answer, and not say who stored what.
 */
export class NameServers {
  readonly #dht: KadInternals
  readonly #key: Uint8Array
  readonly #finder: PeerFinder

  constructor(dht: KadDHT, name: PeerId) {
    this.#dht = internalsOf(dht)
    this.#key = routingKey(name)
    this.#finder = new PeerFinder(this.#dht, {
      queryTimeoutMs: QUERY_TIMEOUT_MS,
      addressLifetimeMs: ADDRESS_LIFETIME_MS,
    })
  }

  get isAnyKnown(): boolean {
    return this.#dht.routingTable.size > 0
  }

  async untilAnyKnown(signal: AbortSignal): Promise<void> {
    if (this.isAnyKnown) return
    await once(this.#dht.routingTable as EventTarget, 'peer:add', { signal }).catch(() => {})
    signal.throwIfAborted()
  }

  /** A fresh lookup, and then the answer of each of the closest servers that gives one. */
  async ask(signal: AbortSignal): Promise<ServerAnswer[]> {
    const asking = (await this.#finder.closest(this.#key, signal)).map(async (server) => {
      const reply = await this.#request(server, { type: GET_VALUE }, signal)
      if (reply === undefined) return []
      const verifying = reply.record && verifyRecord(this.#key, reply.record.value)
      return { server, record: await verifying?.catch(() => undefined) }
    })
    const answers = await Promise.all(asking)
    signal.throwIfAborted()
    return answers.flat()
  }

  /** Whether the server took the record, which it shows by repeating it. */
  async put(server: PeerId, { bytes }: SignedRecord, signal: AbortSignal): Promise<boolean> {
    const record = { key: this.#key, value: bytes } as ValueMessage['record']
    const reply = await this.#request(server, { type: PUT_VALUE, record }, signal)
    return reply?.record !== undefined && equals(reply.record.value, bytes)
  }

  async #request(
    server: PeerId,
    fields: Partial<ValueMessage>,
    stopped: AbortSignal,
  ): Promise<ValueMessage | undefined> {
    const message = ValueMessage.encode({ ...fields, key: this.#key as Uint8Array<ArrayBuffer> })
    const deadline = { signal: stopped, timeoutMs: QUERY_TIMEOUT_MS, what: 'A request' }
    return withDeadline(deadline, async (signal) => {
      const opened = await openDhtStream(this.#dht, await this.#finder.contact(`${server}`), signal)
      const stream = new DhtStream(opened, MAX_PEERS_REPLY_BYTES)
      const request = lengthPrefixed.single(message).subarray()
      const reply = await stream.ask(request, signal).finally(() => stream.close())
      return reply && ValueMessage.decode(reply)
    }).catch(() => undefined)
  }
}

import type { PeerId } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { equals } from 'multiformats/bytes'
import { clientOf, type DhtClient } from '../dht/client.js'
import type { PeersReply, Value } from '../dht/generated/dht.js'
import { decodeReply, encodeRequest, GET_VALUE, PUT_VALUE } from '../dht/messages.js'
import { routingKey, type SignedRecord, verifyRecord } from './record.js'

/**
 * The DHT servers closest to a name. kad-dht's own `get` and `put` would miss some of them, count
 * this node's copy as an answer, and not say who stored what.
 */
export class NameServers {
  readonly #client: DhtClient
  readonly #key: Uint8Array

  constructor(dht: KadDHT, name: PeerId) {
    this.#client = clientOf(dht)
    this.#key = routingKey(name)
  }

  /** Waits until a server is known. Then each of the closest that answers gives its valid record, if any. */
  async ask(signal: AbortSignal): Promise<Array<{ server: PeerId; record?: SignedRecord }>> {
    const told = new Map<string, Value | undefined>()
    const onReply = ({ record }: PeersReply, server: PeerId): void =>
      void told.set(`${server}`, record)
    await this.#client.untilServerKnown(signal)
    const closest = await this.#client.walk(this.#key, signal, { type: GET_VALUE, onReply })
    const answers = closest
      .filter(({ isSilent }) => !isSilent)
      .map(async ({ id: server }) => {
        const bytes = told.get(`${server}`)?.value
        return {
          server,
          record: bytes && (await verifyRecord(this.#key, bytes).catch(() => undefined)),
        }
      })
    return Promise.all(answers)
  }

  /** Whether the server took the record, which it shows by repeating it. */
  async put(server: PeerId, { bytes }: SignedRecord, signal: AbortSignal): Promise<boolean> {
    const request = encodeRequest(PUT_VALUE, this.#key, bytes)
    const repeated = await this.#client
      .ask(`${server}`, PUT_VALUE, request, signal)
      .then((reply) => reply && decodeReply(PUT_VALUE, reply).record)
      .catch(() => undefined)
    return repeated !== undefined && equals(repeated.value, bytes)
  }
}

import { InvalidMessageError, type Libp2p, type PeerId } from '@libp2p/interface'
import { type KadDHT, MessageType } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import { base58btc } from 'multiformats/bases/base58'
import { equals } from 'multiformats/bytes'
import { Value } from '../../net/dht/generated/dht.js'
import { MAX_KEY_BYTES } from '../../net/dht/messages.js'
import { internalsOf, type KadContact } from '../../net/internals.js'
import { quotaHostOf } from './limits.js'
import type { NameRecords } from './name-records.js'
import type { ProviderRecords } from './provider-records.js'

const PROVIDERS_PER_REPLY = 20

interface Stores {
  providers: ProviderRecords
  names: NameRecords
  /** The disk failed. */
  onFailure(error: unknown): void
}

/**
 * Leaves kad-dht its streams and its routing, and takes over what it stores. By itself it has no
 * limits, forgets a provider's addresses after an hour, and lets an old name record replace a new one.
 */
export function answerFrom(node: Libp2p<{ dht: KadDHT }>, stores: Stores): void {
  const { providers, names, onFailure } = stores
  const { rpc } = internalsOf(node.services.dht)
  const route = rpc.handleMessage.bind(rpc)

  function hostOf(peer: PeerId): string {
    const connection = node.getConnections(peer).find(({ direct }) => direct)
    if (connection === undefined) throw new InvalidMessageError('The sender has left')
    return quotaHostOf(connection.remoteAddr)
  }

  function contactOf(id: string): KadContact[] {
    const multiaddrs = providers.addressesOf(id).map(({ bytes }) => bytes)
    if (multiaddrs.length === 0) return []
    return [{ id: peerIdFromString(id).toMultihash().bytes, multiaddrs }]
  }

  async function addProvider(
    peer: PeerId,
    hash: Uint8Array,
    told: KadContact[],
  ): Promise<undefined> {
    const own = told.find(({ id }) => equals(id, peer.toMultihash().bytes))
    if (own === undefined || own.multiaddrs.length === 0) return
    const offer = { hash, id: `${peer}`, host: hostOf(peer), addresses: own.multiaddrs }
    const written = providers.add(offer).catch(onFailure)
    // The message has no reply, so the next is read at once, and many share one write.
    if (providers.isBehind) await written
  }

  /** The asker comes first, since that is how it learns that its record was stored. */
  async function listProviders(asker: PeerId, hash: Uint8Array): Promise<KadContact[]> {
    const listed = await providers.providersOf(hash)
    // A sender asks about one record of many, and a yes would vouch for those that were refused.
    const ids = providers.takeRefusal(`${asker}`)
      ? listed.filter((id) => id !== `${asker}`)
      : listed
    const connected = new Set(ids.length > 1 ? node.getPeers().map(String) : [])
    const rank = (id: string): number => (id === `${asker}` ? 0 : connected.has(id) ? 1 : 2)
    return ids
      .sort((a, b) => rank(a) - rank(b))
      .slice(0, PROVIDERS_PER_REPLY)
      .flatMap(contactOf)
  }

  async function putName(
    peer: PeerId,
    key: Uint8Array,
    record = new Uint8Array(0) as Uint8Array,
  ): Promise<void> {
    const { value } = Value.decode(record)
    if (await names.put(key, value, hostOf(peer)).catch(onFailure)) return
    throw new InvalidMessageError('The record is refused')
  }

  rpc.handleMessage = async (peer, message) => {
    const { type, key } = message
    if (type === MessageType.PING) return route(peer, message)
    // Any key may be routed, but none is stored past this length.
    const isRouting = type === MessageType.FIND_NODE
    if (key === undefined || key.length === 0 || (key.length > MAX_KEY_BYTES && !isRouting)) {
      throw new InvalidMessageError('The key is missing or too long')
    }
    if (type === MessageType.ADD_PROVIDER) return addProvider(peer, key, message.providers)
    if (type === MessageType.PUT_VALUE)
      return putName(peer, key, message.record).then(() => message)

    const routed = await route(peer, { ...message, type: MessageType.FIND_NODE })
    const reply = { type, key, closer: routed?.closer ?? [], providers: [] }
    if (type === MessageType.GET_PROVIDERS) {
      return { ...reply, providers: await listProviders(peer, key) }
    }
    if (type === MessageType.GET_VALUE) {
      const value = names.get(key)?.bytes
      return { ...reply, record: value && Value.encode({ key, value } as Value) }
    }
    // A provider stays findable by its id, also across a restart of the hub.
    const isListed = reply.closer.some(({ id }) => equals(id, key))
    if (isListed || key.length > MAX_KEY_BYTES) return reply
    return { ...reply, closer: [...contactOf(base58btc.baseEncode(key)), ...reply.closer] }
  }

  node.addEventListener('peer:identify', ({ detail: { peerId, listenAddrs } }) => {
    const addresses = listenAddrs.map(({ bytes }) => bytes)
    providers.moved(`${peerId}`, addresses).catch(onFailure)
  })
}

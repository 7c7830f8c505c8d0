import { InvalidMessageError } from '@libp2p/interface'
import { peerIdFromMultihash } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import { encode as lengthPrefixed } from 'it-length-prefixed'
import { equals } from 'multiformats/bytes'
import { decode as decodeDigest } from 'multiformats/hashes/digest'
import * as varint from 'uint8-varint'
import { concat } from 'uint8arrays'
import { parseAddresses } from '../addresses.js'
import { type Peer, PeersReply, ProvidersReply, Request } from './generated/dht.js'
import type { Lead } from './lookup.js'

export const PUT_VALUE = 0
export const GET_VALUE = 1
const ADD_PROVIDER = 2
export const GET_PROVIDERS = 3
export const FIND_NODE = 4

/** Kubo's limit. A longer key is never sent. */
export const MAX_KEY_BYTES = 80
/** Kubo's limit too: the providers of a popular CID come near it. */
export const MAX_PROVIDERS_REPLY_BYTES = 4 << 20
const MAX_PEERS_REPLY_BYTES = 256 << 10
/** More than fit in such a reply, even with no addresses. */
const MAX_PROVIDERS_IN_REPLY = 131_072
/** A server that lists this many may be leaving others out. */
const CROWD = 20
const MAX_PEERS_IN_REPLY = 128
/** An Ed25519 or secp256k1 key in an identity multihash is the longest peer id. */
const MAX_PEER_ID_BYTES = 44
const MOST_ADDRESSES_PARSED = 64

const KEY_FIELD_TAG = 0x12
const KEY_HEADER_BYTES = 2

/** Writes the ADD_PROVIDER messages of one provider. */
export class RecordEncoder {
  /** Protobuf fields may come in any order, so all but the key are encoded once. */
  readonly #shared: Uint8Array
  /** By the key's length. */
  readonly #heads: Uint8Array[] = []

  constructor(id: Uint8Array, addresses: Uint8Array[]) {
    this.#shared = Request.encode({ type: ADD_PROVIDER, providers: [{ id, addresses } as Peer] })
  }

  get maxRecordBytes(): number {
    return this.#headFor(MAX_KEY_BYTES).length + MAX_KEY_BYTES
  }

  /** One buffer: a record for each key, then the question whether `probe` was stored. */
  window(keys: readonly Uint8Array[], probe: Uint8Array): Uint8Array {
    const pieces: Uint8Array[] = []
    for (const key of keys) pieces.push(this.#headFor(key.length), key)
    pieces.push(encodeRequest(GET_PROVIDERS, probe))
    return concat(pieces)
  }

  /** All of a record that comes before its key. */
  #headFor(keyBytes: number): Uint8Array {
    this.#heads[keyBytes] ??= concat([
      varint.encode(this.#shared.length + KEY_HEADER_BYTES + keyBytes),
      this.#shared,
      Uint8Array.of(KEY_FIELD_TAG, keyBytes),
    ])
    return this.#heads[keyBytes]
  }
}

/** With its length before it. `value` is for PUT_VALUE. */
export function encodeRequest(type: number, key: Uint8Array, value?: Uint8Array): Uint8Array {
  const message = Request.encode({ type, key, record: value && { key, value } } as Request)
  return lengthPrefixed.single(message).subarray()
}

export function maxReplyBytes(type: number): number {
  return type === GET_PROVIDERS ? MAX_PROVIDERS_REPLY_BYTES : MAX_PEERS_REPLY_BYTES
}

export type Listing = 'listed' | 'missing' | 'crowded'

/** @throws {InvalidMessageError} Unless `reply` answers GET_PROVIDERS for `key`. */
export function listingOf(reply: Uint8Array, key: Uint8Array, id: Uint8Array): Listing {
  const limits = { providers: MAX_PROVIDERS_IN_REPLY }
  const message = decoded(GET_PROVIDERS, () => ProvidersReply.decode(reply, { limits }))
  // The specification does not make a server repeat the key.
  if (message.key.length > 0 && !equals(message.key, key)) {
    throw new InvalidMessageError('The DHT reply is about another key')
  }
  if (message.providers.some((provider) => equals(provider.id, id))) return 'listed'
  return message.providers.length < CROWD ? 'missing' : 'crowded'
}

/** @throws {InvalidMessageError} Unless `reply` answers a request of this type. */
export function decodeReply(type: number, reply: Uint8Array): PeersReply {
  const limits = { closer: MAX_PEERS_IN_REPLY, providers: MAX_PROVIDERS_IN_REPLY }
  return decoded(type, () => PeersReply.decode(reply, { limits }))
}

/** Undefined for an id of a kind that this libp2p does not know. */
export function leadOf({ id, addresses }: Peer): Lead | undefined {
  if (id.length > MAX_PEER_ID_BYTES) return undefined
  try {
    const parse = (): Multiaddr[] => parseAddresses(addresses.slice(0, MOST_ADDRESSES_PARSED))
    return { id: peerIdFromMultihash(decodeDigest(id.slice())), addresses: parse }
  } catch {
    return undefined
  }
}

function decoded<Reply extends { type: number }>(type: number, decode: () => Reply): Reply {
  let reply: Reply
  try {
    reply = decode()
  } catch (error) {
    throw new InvalidMessageError(`The DHT reply is malformed: ${(error as Error).message}`)
  }
  if (reply.type !== type) {
    throw new InvalidMessageError(`The DHT reply has type ${reply.type}, not ${type}`)
  }
  return reply
}

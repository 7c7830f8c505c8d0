import { InvalidMessageError } from '@libp2p/interface'
import { equals } from 'multiformats/bytes'
import * as varint from 'uint8-varint'
import { type Peer, PeersReply, ProvidersReply, Request } from './generated/dht.js'

const ADD_PROVIDER = 2
const GET_PROVIDERS = 3
const FIND_NODE = 4

/** Kubo's limit. A longer key is never sent. */
export const MAX_KEY_BYTES = 80
/** Kubo's limit too: the providers of a popular CID come near it. */
export const MAX_PROVIDERS_REPLY_BYTES = 4 << 20
export const MAX_PEERS_REPLY_BYTES = 256 << 10
/** More than fit in such a reply, even with no addresses. */
const MAX_PROVIDERS_IN_REPLY = 131_072
/** A server that lists this many may be leaving others out. */
const CROWD = 20
const MAX_PEERS_IN_REPLY = 128

const KEY_FIELD_TAG = 0x12

/** Writes the ADD_PROVIDER messages of one provider. */
export class RecordEncoder {
  /** Protobuf fields may come in any order, so all but the key are encoded once. */
  readonly #shared: Uint8Array

  constructor(id: Uint8Array, addresses: Uint8Array[]) {
    this.#shared = Request.encode({ type: ADD_PROVIDER, providers: [{ id, addresses } as Peer] })
  }

  get maxRecordBytes(): number {
    return this.#framedLength(MAX_KEY_BYTES)
  }

  /** One buffer: a record for each key, then the question whether `probe` was stored. */
  window(keys: readonly Uint8Array[], probe: Uint8Array): Uint8Array {
    const shared = this.#shared
    const question = getProvidersRequest(probe)
    let length = question.length
    for (const key of keys) length += this.#framedLength(key.length)

    const bytes = new Uint8Array(length)
    let at = 0
    for (const key of keys) {
      const messageLength = shared.length + 2 + key.length
      varint.encodeUint8Array(messageLength, bytes, at)
      at += varint.encodingLength(messageLength)
      bytes.set(shared, at)
      at += shared.length
      bytes[at++] = KEY_FIELD_TAG
      bytes[at++] = key.length
      bytes.set(key, at)
      at += key.length
    }
    bytes.set(question, at)
    return bytes
  }

  #framedLength(keyLength: number): number {
    const messageLength = this.#shared.length + 2 + keyLength
    return varint.encodingLength(messageLength) + messageLength
  }
}

export function findNodeRequest(key: Uint8Array): Uint8Array {
  return frame(FIND_NODE, key)
}

export function getProvidersRequest(key: Uint8Array): Uint8Array {
  return frame(GET_PROVIDERS, key)
}

function frame(type: number, key: Uint8Array): Uint8Array {
  const message = Request.encode({ type, key: key as Uint8Array<ArrayBuffer> })
  const bytes = new Uint8Array(varint.encodingLength(message.length) + message.length)
  varint.encodeUint8Array(message.length, bytes)
  bytes.set(message, bytes.length - message.length)
  return bytes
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

/** @throws {InvalidMessageError} Unless `reply` answers FIND_NODE. */
export function closerPeers(reply: Uint8Array): Peer[] {
  const limits = { closer: MAX_PEERS_IN_REPLY }
  return decoded(FIND_NODE, () => PeersReply.decode(reply, { limits })).closer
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

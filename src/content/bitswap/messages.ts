import { writer } from 'protons-runtime'
import { Uint8ArrayList } from 'uint8arraylist'
import { bytesTag } from '../protobuf.js'
import { Request, Response } from './generated/bitswap.js'

export const BITSWAP_PROTOCOL = '/ipfs/bitswap/1.2.0'
export const LARGEST_MESSAGE_BYTES = 4 * 1024 * 1024
/** Helia opens a stream for each message. This is its own limit. */
export const MOST_STREAMS_PER_CONNECTION = 1_024
const SHORTEST_UNCOPIED_BYTES = 256 * 1024
/** An entry with a CID takes 8 bytes or more. Two million empty ones must not be in memory at once. */
const REQUEST_LIMITS = { wantlist: { entries: LARGEST_MESSAGE_BYTES / 8 } }

export type Answer = { prefix: Uint8Array; data: Uint8Array } | Response.Presence

/** @throws For malformed bytes. */
export function decodeRequest(bytes: Uint8Array): Request.Wantlist {
  return Request.decode(bytes, { limits: REQUEST_LIMITS }).wantlist ?? { entries: [], full: false }
}

/** A block's bytes are not copied: they are a piece of the list. */
export function encodeResponse(answers: readonly Answer[]): Uint8ArrayList {
  const pieces = answers.flatMap((answer) => {
    if (!('data' in answer)) return [Response.encode({ presences: [answer] })]
    const { prefix, data } = answer
    const head = writer().uint32(bytesTag(1)).bytes(prefix).uint32(bytesTag(2)).uint32(data.length)
    const headBytes = head.finish()
    const length = writer()
      .uint32(bytesTag(3))
      .uint32(headBytes.length + data.length)
    return [length.finish(), headBytes, data]
  })
  // Each piece is a call of the cipher, which costs more than copying a short one.
  const isShort = pieces.every(({ length }) => length < SHORTEST_UNCOPIED_BYTES)
  return Uint8ArrayList.fromUint8Arrays(isShort ? [Buffer.concat(pieces)] : pieces)
}

import { type Reader, reader, writer } from 'protons-runtime'
import { Uint8ArrayList } from 'uint8arraylist'

// The fields of Bitswap 1.2.0 that a node which only serves needs. The rest are skipped unparsed.
//
//   Message  { Wantlist wantlist = 1; repeated Payload payloads = 3; repeated Presence presences = 4 }
//   Wantlist { repeated Entry entries = 1; bool full = 2 }
//   Entry    { bytes cid = 1; bool cancel = 3; enum { BLOCK, HAVE } type = 4; bool sendDontHave = 5 }
//   Payload  { bytes prefix = 1; bytes data = 2 }
//   Presence { bytes cid = 1; enum { HAVE, DONT_HAVE } type = 2 }

export const BITSWAP_PROTOCOL = '/ipfs/bitswap/1.2.0'
export const LARGEST_MESSAGE_BYTES = 4 * 1024 * 1024
const SHORTEST_UNCOPIED_BYTES = 256 * 1024
const SHORTEST_CID_BYTES = 4

export const varintTag = (field: number): number => field << 3
export const bytesTag = (field: number): number => (field << 3) | 2

interface Entry {
  cid: Uint8Array
  cancel: boolean
  wantsBytes: boolean
  sendDontHave: boolean
}

interface Request {
  entries: Entry[]
  /** The entries replace all earlier ones. */
  full: boolean
}

export type Answer = { prefix: Uint8Array; data: Uint8Array } | { cid: Uint8Array; isHeld: boolean }

/** @throws For malformed bytes. */
export function decodeRequest(bytes: Uint8Array): Request {
  const request: Request = { entries: [], full: false }
  readFields(bytes, {
    [bytesTag(1)]: (message) =>
      readFields(message.bytes(), {
        [bytesTag(1)]: (wantlist) => request.entries.push(decodeEntry(wantlist.bytes())),
        [varintTag(2)]: (wantlist) => (request.full = wantlist.bool()),
      }),
  })
  return request
}

function decodeEntry(bytes: Uint8Array): Entry {
  const entry: Entry = {
    cid: new Uint8Array(),
    cancel: false,
    wantsBytes: true,
    sendDontHave: false,
  }
  readFields(bytes, {
    [bytesTag(1)]: (input) => (entry.cid = input.bytes()),
    [varintTag(3)]: (input) => (entry.cancel = input.bool()),
    [varintTag(4)]: (input) => (entry.wantsBytes = !input.bool()),
    [varintTag(5)]: (input) => (entry.sendDontHave = input.bool()),
  })
  // Or two million empty entries would fit in one message, and be in memory at once.
  if (entry.cid.length < SHORTEST_CID_BYTES) throw new RangeError('An entry has no CID')
  return entry
}

export function readFields(
  bytes: Uint8Array,
  readers: Record<number, (input: Reader) => unknown>,
): void {
  const input = reader(bytes)
  while (input.pos < input.len) {
    const tag = input.uint32()
    if (tag in readers) readers[tag](input)
    else input.skipType(tag & 7)
  }
}

/** A block's bytes are not copied: they are a piece of the list. */
export function encodeResponse(answers: readonly Answer[]): Uint8ArrayList {
  const pieces = answers.flatMap((answer) => {
    if (!('data' in answer)) {
      const presence = writer().uint32(bytesTag(4)).fork().uint32(bytesTag(1)).bytes(answer.cid)
      return [presence.uint32(varintTag(2)).bool(!answer.isHeld).ldelim().finish()]
    }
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

import { CID } from 'multiformats/cid'
import { reader, writer } from 'protons-runtime'
import * as varint from 'uint8-varint'
import { bytesTag, LARGEST_MESSAGE_BYTES, readFields, varintTag } from '../bitswap/messages.js'
import { type BlockId, idOfMultihash, type Link } from '../unixfs/block.js'
import { idUnder } from '../unixfs/hashes.js'

// The asking half of the messages that ../bitswap/messages.ts lays out.

const LONGEST_LENGTH_BYTES = 4
const HIGHEST_PRIORITY = 0x7fff_ffff

export interface WantEntry {
  link: Link
  /** Counts up, so that the oldest wants are answered first. Undefined cancels the want. */
  turn?: number
}

export interface ResponseListener {
  /** `id` is worked out from the bytes. It is undefined under an unknown hash function. */
  onBlock(id: BlockId | undefined, bytes: Uint8Array): void
  onLacking(id: BlockId): void
}

export function encodeWants(entries: readonly WantEntry[]): Uint8Array {
  const output = writer().uint32(bytesTag(1)).fork()
  for (const { link, turn } of entries) {
    // Always a CIDv1, since peers keep blocks by their hash. Both codecs fit in one byte.
    const cid = Buffer.from(`01${link.codec.toString(16)}${link.id}`, 'hex')
    output.uint32(bytesTag(1)).fork().uint32(bytesTag(1)).bytes(cid)
    if (turn === undefined) {
      output.uint32(varintTag(3)).bool(true)
    } else {
      output.uint32(varintTag(2)).int32(HIGHEST_PRIORITY - (turn % HIGHEST_PRIORITY))
      output.uint32(varintTag(5)).bool(true)
    }
    output.ldelim()
  }
  return output.ldelim().finish()
}

/** @throws For malformed bytes. */
export function readResponse(message: Uint8Array, listener: ResponseListener): void {
  readFields(message, {
    [bytesTag(3)]: (input) => readPayload(input.bytes(), listener),
    [bytesTag(4)]: (input) => readPresence(input.bytes(), listener),
  })
}

function readPayload(bytes: Uint8Array, listener: ResponseListener): void {
  let prefix = new Uint8Array()
  let data = prefix
  readFields(bytes, {
    [bytesTag(1)]: (input) => (prefix = input.bytes()),
    [bytesTag(2)]: (input) => (data = input.bytes()),
  })
  // The version and the codec come first.
  const fields = reader(prefix)
  fields.skip()
  fields.skip()
  listener.onBlock(idUnder(fields.uint32(), fields.uint32(), data), data)
}

function readPresence(bytes: Uint8Array, listener: ResponseListener): void {
  let cid = new Uint8Array()
  let isLacking = false
  readFields(bytes, {
    [bytesTag(1)]: (input) => (cid = input.bytes()),
    [varintTag(2)]: (input) => (isLacking = input.bool()),
  })
  const { size, multihashSize } = CID.inspectBytes(cid)
  if (isLacking) listener.onLacking(idOfMultihash(cid.subarray(size - multihashSize)))
}

/** Cuts a stream into its messages, each of which follows its length. Each byte is copied once. */
export class MessageSplitter {
  readonly #onMessage: (message: Uint8Array) => void
  #lengthBytes: number[] = []
  #buffer = Buffer.alloc(0)
  /** Of the message that is being read. */
  #length: number | undefined
  #filled = 0

  /** @param onMessage Must be done with the bytes when it returns: the next message takes their place. */
  constructor(onMessage: (message: Uint8Array) => void) {
    this.#onMessage = onMessage
  }

  get heldBytes(): number {
    return this.#buffer.length
  }

  /** @throws For a message over the protocol's limit. */
  push(chunk: Uint8Array): void {
    for (let at = 0; at < chunk.length; ) {
      if (this.#length === undefined) this.#readLength(chunk[at++])
      if (this.#length === undefined) continue
      const piece = chunk.subarray(at, at + this.#length - this.#filled)
      this.#buffer.set(piece, this.#filled)
      this.#filled += piece.length
      at += piece.length
      if (this.#filled < this.#length) return
      const message = this.#buffer.subarray(0, this.#length)
      this.#length = undefined
      this.#filled = 0
      this.#onMessage(message)
    }
  }

  #readLength(byte: number): void {
    const isTooLong = this.#lengthBytes.push(byte) > LONGEST_LENGTH_BYTES
    if (byte >= 0x80 && !isTooLong) return
    const length = isTooLong ? Infinity : varint.decode(Uint8Array.from(this.#lengthBytes))
    if (length > LARGEST_MESSAGE_BYTES) throw new RangeError('A message is over 4 MiB')
    if (length > this.#buffer.length) this.#buffer = Buffer.allocUnsafe(length)
    this.#lengthBytes = []
    this.#length = length
  }
}

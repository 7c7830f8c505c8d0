import { CID } from 'multiformats/cid'
import { reader } from 'protons-runtime'
import * as varint from 'uint8-varint'
import { Request, Response } from '../bitswap/generated/bitswap.js'
import { LARGEST_MESSAGE_BYTES } from '../bitswap/messages.js'
import { type BlockId, idOfMultihash, type Link } from '../unixfs/block.js'
import { idUnder } from '../unixfs/hashes.js'

const LONGEST_LENGTH_BYTES = 4
const HIGHEST_PRIORITY = 0x7fff_ffff
/** Far more than a holder is asked for. Millions of empty answers must not be in memory at once. */
const RESPONSE_LIMITS = { payloads: 65_536, presences: 65_536 }

export interface WantEntry {
  link: Link
  /** Counts up, so that the oldest wants are answered first. Undefined cancels the want. */
  turn?: number
  /** The holder is to send the block once it has it, and not to say that it lacks it. */
  isAwaited?: boolean
}

export interface ResponseListener {
  /** `id` is worked out from the bytes. It is undefined under an unknown hash function. */
  onBlock(id: BlockId | undefined, bytes: Uint8Array): void
  onLacking(id: BlockId): void
}

export function encodeWants(wants: readonly WantEntry[]): Uint8Array {
  const entries = wants.map(({ link, turn, isAwaited }) => ({
    // Always a CIDv1, since peers keep blocks by their hash. Both codecs fit in one byte.
    cid: Buffer.from(`01${link.codec.toString(16)}${link.id}`, 'hex'),
    priority: turn === undefined ? 0 : HIGHEST_PRIORITY - (turn % HIGHEST_PRIORITY),
    cancel: turn === undefined,
    asksIfHeld: false,
    sendDontHave: turn !== undefined && !isAwaited,
  }))
  return Request.encode({ wantlist: { entries, full: false } })
}

/** @throws For malformed bytes. */
export function readResponse(message: Uint8Array, listener: ResponseListener): void {
  const { payloads, presences } = Response.decode(message, { limits: RESPONSE_LIMITS })
  for (const { prefix, data } of payloads) {
    // The version and the codec come first.
    const fields = reader(prefix)
    fields.skip()
    fields.skip()
    listener.onBlock(idUnder(fields.uint32(), fields.uint32(), data), data)
  }
  for (const { cid, isLacking } of presences) {
    if (isLacking) listener.onLacking(idOfMultihash(CID.decode(cid).multihash.bytes))
  }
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

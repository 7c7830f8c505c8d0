// A holder checks a block each time that it reads it. Once bytes have matched a block's hash, their
// GMAC under a secret key stands for them, and takes a fifth of the time. Neither the key nor a tag
// leaves this module, so other bytes have the same tag with a chance under 2^-100.
import { createCipheriv, randomBytes } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import type { BlockId } from './block.js'
import { isBlock } from './hashes.js'

/** A shorter block is hashed in about the time that it takes to set up a cipher. */
const SHORTEST_TAGGED_BYTES = 64 * 1024
const MOST_TAGS = 32_768
const KEY = randomBytes(16)
/** One nonce will do, since no tag is ever shown. */
const NONCE = new Uint8Array(12)
const tags = new LRUCache<BlockId, string>({ max: MOST_TAGS })

/** The same answer as `isBlock`, and sooner for a block that was seen before. */
export function isStillBlock(id: BlockId, bytes: Uint8Array): boolean {
  const tag = tags.get(id)
  if (tag !== undefined) return tag === tagOf(bytes)
  if (!isBlock(id, bytes)) return false
  if (bytes.length >= SHORTEST_TAGGED_BYTES) tags.set(id, tagOf(bytes))
  return true
}

/**
 * Makes even the first rereading quick, while there is room.
 *
 * @param bytes They have just matched the hash in `id`.
 */
export function expectRereading(id: BlockId, bytes: Uint8Array): void {
  if (bytes.length >= SHORTEST_TAGGED_BYTES && tags.size < MOST_TAGS) tags.set(id, tagOf(bytes))
}

function tagOf(bytes: Uint8Array): string {
  const cipher = createCipheriv('aes-128-gcm', KEY, NONCE).setAAD(bytes)
  cipher.final()
  return cipher.getAuthTag().toString('latin1')
}

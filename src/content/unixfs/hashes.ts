import { hash } from 'node:crypto'
import { blake2b, blake2s } from '@noble/hashes/blake2.js'
import { blake3 } from '@noble/hashes/blake3.js'
import * as Digest from 'multiformats/hashes/digest'
import { type BlockId, blockIdOf, idOfMultihash, multihashOfId } from './block.js'

const SHA2_256 = 0x12
const INLINE = 0x00
/** Less could be made to collide, and a link could then lead back to its parent. */
const SHORTEST_DIGEST_BYTES = 20

type Hasher = (bytes: Uint8Array) => Uint8Array

const native =
  (name: string): Hasher =>
  (bytes) =>
    hash(name, bytes, 'buffer')

/** By multihash code, with the length of the digest. */
const HASHERS = new Map<number, [Hasher, number]>([
  [SHA2_256, [native('sha256'), 32]],
  [0x13, [native('sha512'), 64]],
  [0x14, [native('sha3-512'), 64]],
  [0x15, [native('sha3-384'), 48]],
  [0x16, [native('sha3-256'), 32]],
  [0x1e, [blake3, 32]],
  [0xb220, [(bytes) => blake2b(bytes, { dkLen: 32 }), 32]],
  [0xb240, [native('blake2b512'), 64]],
  [0xb260, [blake2s, 32]],
])

/** Undefined for a hash function that is unknown, or too weak at that length. */
function hasherOf(code: number, digestBytes: number): Hasher | undefined {
  const [hasher, mostBytes = 0] = HASHERS.get(code) ?? []
  return digestBytes >= SHORTEST_DIGEST_BYTES && digestBytes <= mostBytes ? hasher : undefined
}

export function idUnder(code: number, digestBytes: number, bytes: Uint8Array): BlockId | undefined {
  if (code === SHA2_256 && digestBytes === 32) return blockIdOf(bytes)
  const digest = hasherOf(code, digestBytes)?.(bytes).subarray(0, digestBytes)
  return digest && idOfMultihash(Digest.create(code, digest).bytes)
}

export function canVerify(id: BlockId): boolean {
  try {
    const { code, size } = functionOf(id)
    return code === INLINE || hasherOf(code, size) !== undefined
  } catch {
    return false
  }
}

export function isBlock(id: BlockId, bytes: Uint8Array): boolean {
  if (isInline(id)) return Buffer.compare(inlineBytes(id), bytes) === 0
  const { code, size } = functionOf(id)
  return idUnder(code, size, bytes) === id
}

/** An inlined block is written in its link, in the place of a digest. */
export function isInline(id: BlockId): boolean {
  return id.startsWith('00')
}

export function inlineBytes(id: BlockId): Uint8Array {
  return Digest.decode(multihashOfId(id)).digest
}

function functionOf(id: BlockId): { code: number; size: number } {
  return id.startsWith('1220') ? { code: SHA2_256, size: 32 } : Digest.decode(multihashOfId(id))
}

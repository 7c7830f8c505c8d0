import { sha256 } from '@noble/hashes/sha2.js'

/** Positions keep this many bits of the digest: exact in a double, and no two peers share them. */
export const POSITION_BITS = 48

/**
 * Where a multihash, or a peer id's bytes, lies in the Kademlia keyspace: from 0 up to 1.
 *
 * @example sweepTiming({ position: kademliaPosition })
 */
export function kademliaPosition(key: Uint8Array): number {
  const digest = sha256(key)
  let prefix = 0
  for (let index = 0; index < POSITION_BITS / 8; index++) prefix = prefix * 256 + digest[index]
  return prefix / 2 ** POSITION_BITS
}

/** The XOR distance between two positions, from 0 up to 1. */
export function distanceBetween(a: number, b: number): number {
  // `^` takes 32 bits, so it goes in two halves.
  const half = 2 ** (POSITION_BITS / 2)
  const high = (a * half) ^ (b * half)
  const low = (((a * half) % 1) * half) ^ (((b * half) % 1) * half)
  return (high + low / half) / half
}

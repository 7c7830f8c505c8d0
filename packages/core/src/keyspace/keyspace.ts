/** Positions have this many bits: exact in a double, and no two peers share them. */
export const POSITION_BITS = 48

/** The shape of a Kademlia network. */
export interface Keyspace {
  /** How many peers a lookup returns. One that returns fewer claims to have seen them all. */
  k: number
  /** Where a key lies, from 0 up to 1. */
  position(key: Uint8Array): number
}

/** The XOR distance between two positions, from 0 up to 1. */
export function distanceBetween(a: number, b: number): number {
  // `^` takes 32 bits, so it goes in two halves.
  const half = 2 ** (POSITION_BITS / 2)
  const high = (a * half) ^ (b * half)
  const low = (((a * half) % 1) * half) ^ (((b * half) % 1) * half)
  return (high + low / half) / half
}

import { sha256 } from '@noble/hashes/sha2.js'
import { type Keyspace, POSITION_BITS } from '@softstate/core/internal'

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

export const KADEMLIA: Keyspace = { k: 20, position: kademliaPosition }

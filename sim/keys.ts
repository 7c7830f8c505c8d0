/** A multihash that spells out its number, so that the simulator needs no table to read it back. */
export function hashOfKey(key: number, seed = 0): Uint8Array {
  const hash = new Uint8Array(34)
  hash[0] = 0x12
  hash[1] = 0x20
  for (let byte = 0; byte < 4; byte++) {
    hash[2 + byte] = key >>> (8 * byte)
    hash[6 + byte] = seed >>> (8 * byte)
  }
  return hash
}

export function keyOfHash(hash: Uint8Array): number {
  return hash[2] | (hash[3] << 8) | (hash[4] << 16) | (hash[5] << 24)
}

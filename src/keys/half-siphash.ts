/**
 * HalfSipHash-1-3 (Aumasson and Bernstein): a keyed hash in 32-bit arithmetic. Without the secret,
 * a peer cannot choose ids that collide.
 */
export class HalfSipHash {
  /** The second half of the last 64-bit hash. */
  high = 0
  readonly #secret0: number
  readonly #secret1: number
  readonly #isWide: boolean

  constructor(bits: 32 | 64, secret: Int32Array = crypto.getRandomValues(new Int32Array(2))) {
    this.#secret0 = secret[0]
    this.#secret1 = secret[1]
    this.#isWide = bits === 64
  }

  /**
   * Hashes little-endian words. The word after the last whole one holds the remaining bytes and
   * zeros. Each `domain` gives an unrelated function, and 0 gives the standard one.
   */
  hash(words: Int32Array, byteLength: number, domain: number): number {
    const isWide = this.#isWide
    let v0 = this.#secret0
    let v1 = this.#secret1 ^ (isWide ? 0xee : 0) ^ (domain << 8)
    let v2 = this.#secret0 ^ 0x6c796765
    let v3 = this.#secret1 ^ 0x74656462
    let low = 0

    // One loop runs every round, since a function could not return the four words in registers.
    const last = byteLength >> 2
    const rounds = last + (isWide ? 7 : 4)
    for (let round = 0; round < rounds; round++) {
      let word = 0
      if (round < last) word = words[round]
      else if (round === last) word = words[round] | (byteLength << 24)
      else if (round === last + 1) v2 ^= isWide ? 0xee : 0xff
      else if (round === last + 4) {
        low = v1 ^ v3
        v1 ^= 0xdd
      }
      v3 ^= word
      v0 = (v0 + v1) | 0
      v1 = ((v1 << 5) | (v1 >>> 27)) ^ v0
      v0 = (v0 << 16) | (v0 >>> 16)
      v2 = (v2 + v3) | 0
      v3 = ((v3 << 8) | (v3 >>> 24)) ^ v2
      v0 = (v0 + v3) | 0
      v3 = ((v3 << 7) | (v3 >>> 25)) ^ v0
      v2 = (v2 + v1) | 0
      v1 = ((v1 << 13) | (v1 >>> 19)) ^ v2
      v2 = (v2 << 16) | (v2 >>> 16)
      v0 ^= word
    }
    if (!isWide) return v1 ^ v3
    this.high = v1 ^ v3
    return low
  }
}

/**
 * HalfSipHash-1-3 (Aumasson and Bernstein): a keyed hash in 32-bit arithmetic. Without the secret,
 * a peer cannot choose ids that collide.
 */
export class HalfSipHash {
  /** The second half of the last 64-bit hash. */
  high = 0
  readonly #secret0: number = 0
  readonly #secret1: number = 0
  readonly #isWide: boolean

  constructor(bits: 32 | 64, secret: Int32Array = crypto.getRandomValues(new Int32Array(2))) {
    this.#secret0 = secret[0]
    this.#secret1 = secret[1]
    this.#isWide = bits === 64
  }

  /**
   * Zeros must follow the bytes, up to the next multiple of four. Each `domain` gives an unrelated
   * function, and 0 gives the standard one.
   */
  hash(bytes: DataView, byteLength: number, domain: number): number {
    // Without the `| 0`, the compiler does every round's first sum in floating point.
    let v0 = this.#secret0 | 0
    let v1 = this.#secret1 ^ (this.#isWide ? 0xee : 0) ^ (domain << 8)
    let v2 = this.#secret0 ^ 0x6c796765
    let v3 = this.#secret1 ^ 0x74656462

    // The round is written out twice, since a function could not return four words in registers.
    for (let at = 0; at <= byteLength; at += 4) {
      let word = bytes.getInt32(at, true)
      if (at + 4 > byteLength) word |= byteLength << 24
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

    v2 ^= this.#isWide ? 0xee : 0xff
    for (let round = 1, low = 0; ; round++) {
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
      if (round === 3) {
        low = v1 ^ v3
        if (!this.#isWide) return low
        v1 ^= 0xdd
      } else if (round === 6) {
        this.high = v1 ^ v3
        return low
      }
    }
  }
}

/** One for each bit of a cell. */
export const GENERATIONS = 8

const MAX_CELLS = 2 ** 31 - 1
const LEAST_RATE = 1e-9

/**
 * Eight Bloom filters of one size, interleaved: bit `g` of every cell belongs to filter `g`. One
 * set of probes then asks all eight at once.
 */
export class BloomFilters {
  readonly #cells: Uint8Array
  /** The cells of the last probe. */
  readonly #probed: Int32Array
  /** Scales a 32-bit number to a cell. */
  readonly #scale: number

  /** Sized so that, with `idsEach` in every filter, all together err at less than `rate`. */
  constructor(idsEach: number, rate: number) {
    if (rate < LEAST_RATE) {
      throw new RangeError(`falsePositiveRate must be at least ${LEAST_RATE}; got ${rate}`)
    }
    // A tenth in hand, so that a measured rate stays under the setting too.
    const rateEach = (0.9 * rate) / GENERATIONS
    // A fifth fewer probes than is best for memory costs under 2% more of it.
    const probes = Math.round(-0.8 * Math.log2(rateEach))
    const fill = rateEach ** (1 / probes)
    const expectedCells = (idsEach * probes) / -Math.log1p(-fill)
    // How many bits get set is a matter of chance, which matters in a small filter.
    const cellCount = 4 * Math.ceil((expectedCells + 4 * Math.sqrt(expectedCells)) / 4)
    if (cellCount > MAX_CELLS) {
      throw new RangeError('maxTrackedMessages and falsePositiveRate ask for over 2 GiB of filters')
    }
    this.#cells = new Uint8Array(cellCount)
    this.#probed = new Int32Array(probes)
    this.#scale = cellCount / 2 ** 32
  }

  get byteLength(): number {
    return this.#cells.byteLength
  }

  /** Which filters hold the 64-bit hash, as a bit mask. */
  probe(low: number, high: number): number {
    const cells = this.#cells
    const probed = this.#probed
    const scale = +this.#scale
    let holders = 0xff
    for (let at = 0, state = low | 0; at < probed.length; at++) {
      const cell = ((state >>> 0) * scale) | 0
      probed[at] = cell
      holders &= cells[cell]
      // Not a plain stride: in a small filter, too many ids would then share all of their cells.
      state = (Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + (high | 0)) | 0
    }
    return holders
  }

  /** Adds the hash that was probed last to one filter. */
  addProbed(generation: number): void {
    const cells = this.#cells
    const probed = this.#probed
    const bit = 1 << generation
    for (let at = 0; at < probed.length; at++) cells[probed[at]] |= bit
  }

  clear(generation: number): void {
    const words = new Int32Array(this.#cells.buffer)
    const keep = ~(0x01010101 << generation)
    for (let at = 0; at < words.length; at++) words[at] &= keep
  }

  /** The chance that one filter with this many ids claims to hold another. */
  rateWith(ids: number): number {
    const probes = this.#probed.length
    return (-Math.expm1((-ids * probes) / this.#cells.length)) ** probes
  }
}

/** One for each bit of a cell. */
export const GENERATIONS = 8

/** A cache line. */
const BLOCK_CELLS = 64
const CELLS_PER_PROBE = 3
/** Large allocations tend to start 16 bytes into a cache line. Elsewhere this does no harm. */
const FIRST_CELL = 48
const MAX_BLOCKS = 2 ** 31 / BLOCK_CELLS - 1
const LEAST_RATE = 1e-9

/**
 * Eight Bloom filters of one size, interleaved: bit `g` of every cell belongs to filter `g`, so one
 * look asks all eight. An id's cells come three to a block, which at 1% makes three cache misses.
 * More to a block would cost memory, because blocks fill unevenly.
 */
export class BloomFilters {
  readonly #cells: Uint8Array
  readonly #blocks: number
  /** The cells of the hash that was probed last. */
  readonly #probed: Int32Array

  /** Sized so that, with `idsEach` in every filter, all together err at less than `rate`. */
  constructor(idsEach: number, rate: number) {
    if (rate < LEAST_RATE) {
      throw new RangeError(`falsePositiveRate must be at least ${LEAST_RATE}; got ${rate}`)
    }
    // A little in hand, so that a measured rate stays under the setting too.
    const rateEach = (0.92 * rate) / GENERATIONS
    const probes = Math.round(-Math.log2(rateEach) / 3.3)
    let blocks = idsEach / BLOCK_CELLS
    while (blockRate((idsEach * probes) / blocks) ** probes > rateEach) blocks *= 1.002
    // How many bits get set is a matter of chance, which matters in a small filter.
    this.#blocks = Math.ceil(blocks + Math.sqrt(blocks) / 2)
    if (this.#blocks > MAX_BLOCKS) {
      throw new RangeError('maxTrackedMessages and falsePositiveRate ask for over 2 GiB of filters')
    }
    this.#cells = new Uint8Array(FIRST_CELL + this.#blocks * BLOCK_CELLS)
    this.#probed = new Int32Array(probes * CELLS_PER_PROBE)
  }

  get byteLength(): number {
    return this.#cells.byteLength
  }

  /** Which filters hold the 64-bit hash, as a bit mask. */
  probe(low: number, high: number): number {
    const cells = this.#cells
    const probed = this.#probed
    const scale = this.#blocks / 2 ** 32
    let holders = 0xff
    for (let at = 0, state = low | 0; at < probed.length; at += CELLS_PER_PROBE) {
      const block = FIRST_CELL + (((state >>> 0) * scale) | 0) * BLOCK_CELLS
      state = nextState(state, high)
      const first = block + (state >>> 26)
      const second = block + ((state >>> 20) & 63)
      const third = block + ((state >>> 14) & 63)
      state = nextState(state, high)
      holders &= cells[first] & cells[second] & cells[third]
      probed[at] = first
      probed[at + 1] = second
      probed[at + 2] = third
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
    const probes = this.#probed.length / CELLS_PER_PROBE
    return blockRate((ids * probes) / this.#blocks) ** probes
  }
}

/** Not a plain stride: in a small filter, too many ids would then share all of their cells. */
function nextState(state: number, high: number): number {
  return (Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + (high | 0)) | 0
}

/** The chance that three random cells are all set, in a block that gets `load` probes on average. */
function blockRate(load: number): number {
  const allClear = (cells: number) => Math.exp(load * ((1 - cells / BLOCK_CELLS) ** 3 - 1))
  const oneSet = 1 - allClear(1)
  const twoSet = 1 - 2 * allClear(1) + allClear(2)
  const threeSet = 1 - 3 * allClear(1) + 3 * allClear(2) - allClear(3)
  // The three may coincide.
  return (oneSet + 3 * 63 * twoSet + 63 * 62 * threeSet) / BLOCK_CELLS ** 2
}

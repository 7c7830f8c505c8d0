import { BufferedFile } from './buffered-file.js'
import { type Chunk, chunksOf } from './chunks.js'
import { LARGEST_BLOCK_BYTES, type Range } from './messages.js'
import { type Match, type OlderFile, Search } from './search.js'

const KIB = 1024
/** The file is indexed in segments, and only as far as a search needs it. */
const SEGMENT_BYTES = 256 * KIB
const SAMPLE_BYTES = 16 * KIB
/** After a small edit the files agree again within this much, before or after the place where they part. */
const EDIT_REACH_BYTES = 8 * KIB
/** How far small edits may move a block's bytes from where they are expected. */
const DRIFT_BYTES = 64 * KIB
/** A search is to cost less than the fetch that it may save: one sample is taken for so many wanted bytes. */
const WANTED_BYTES_PER_SAMPLE = 128 * KIB
/** Likewise, all of the file is read only if this share of its size is wanted. */
const INDEX_ALL_FROM = 1 / 4
/** With 12 bytes each. The chunks of 2 GiB fit, and later ones take the places of others. */
const MOST_SLOTS = 2 ** 21
const BYTES_PER_SLOT = KIB
/** Shares of a block. With less than that left to find, a wider search would cost more than it saves. */
const SEARCH_NEAR_FROM = 1 / 64
const SEARCH_FAR_FROM = 1 / 16

let scratch: Buffer | undefined

/**
 * Finds the chunks of new blocks in an older file. It looks where the last ones were, around each
 * edit, nearby, as far from either end, and then at samples of the whole file. It reads all of that
 * only if a sample matched and its surroundings did not.
 */
export class Basis {
  /** How much of the new file has been wanted so far. */
  wantedBytes = 0
  readonly #file: BufferedFile
  readonly #indexed = new Set<number>()
  /** By the low bits of the checksum. A collision loses a chunk, which its neighbour then finds. */
  #index: { checksums: Uint32Array; offsets: Float64Array } | undefined
  /** Begun once, and driven on by each search that needs it. */
  #sampling: Generator<void> | undefined
  #indexing: Generator<void> | undefined
  #shift = 0

  constructor(file: OlderFile) {
    this.#file = new BufferedFile(file)
  }

  /** Valid until the next call on any file. Undefined if the file has no such range. */
  bytesAt(offset: number, length: number): Uint8Array | undefined {
    if (offset < 0 || offset + length > this.#file.size) return undefined
    scratch ??= Buffer.allocUnsafe(LARGEST_BLOCK_BYTES)
    const bytes = scratch.subarray(0, length)
    return this.#file.read(offset, bytes) ? bytes : undefined
  }

  /**
   * Yields after each short piece of work, so that its caller can let other work run.
   *
   * @param place Where the block lies in the new file.
   * @param hints The shifts of its neighbours.
   */
  *match(chunks: readonly Chunk[], place: Range, hints: number[]): Generator<void, Match> {
    const search = new Search(this.#file, chunks, place)
    const { size, newSize } = this.#file
    const [likeliest, ...others] = new Set([...hints, this.#shift, 0, size - newSize])
    let shift = likeliest
    const look = (at = shift, onLost?: (offset: number) => void): void => {
      shift = search.look(at, this.#offsetOf, onLost) ?? shift
      this.#shift = shift
    }
    const lacks = (share: number): boolean => search.findableBytes > share * place.length
    const indexNearby = (): Generator<void> => {
      const start = place.offset + shift
      return this.#indexRange(start - SEGMENT_BYTES, start + place.length + SEGMENT_BYTES)
    }
    const likelyStart = place.offset + shift
    this.#file.load(likelyStart - DRIFT_BYTES, likelyStart + place.length + DRIFT_BYTES)
    look(shift, this.#indexerOfEdits())
    if (!lacks(SEARCH_NEAR_FROM)) return search.result()
    yield* indexNearby()
    look()
    for (const other of others) if (lacks(SEARCH_NEAR_FROM)) look(other)
    if (!lacks(SEARCH_FAR_FROM)) return search.result()
    this.#sampling ??= this.#indexSamples(place.length)
    while (!this.#sampling.next().done) yield
    if (!this.#hasSampleMatched(chunks)) return search.result()
    look()
    yield* indexNearby()
    look()
    if (!lacks(SEARCH_FAR_FROM) || this.wantedBytes < INDEX_ALL_FROM * size) return search.result()
    const reach = (MOST_SLOTS * BYTES_PER_SLOT) / 2
    this.#indexing ??= this.#indexRange(place.offset - reach, place.offset + reach)
    while (!this.#indexing.next().done) yield
    look()
    return search.result()
  }

  /** Asked of the index, since an earlier search may have taken the samples. */
  #hasSampleMatched(chunks: readonly Chunk[]): boolean {
    return chunks.some(({ checksum }) => {
      const offset = this.#offsetOf(checksum)
      return offset !== undefined && !this.#isIndexed(offset)
    })
  }

  /** For one block. However many edits that has, no part of the file is read twice. */
  #indexerOfEdits(): (offset: number) => void {
    let end = 0
    return (offset) => {
      if (offset + EDIT_REACH_BYTES <= end || this.#isIndexed(offset)) return
      const start = Math.max(end, offset - EDIT_REACH_BYTES)
      end = Math.min(offset + 2 * EDIT_REACH_BYTES, this.#file.size)
      if (start < end) this.#add(start, end - start)
    }
  }

  *#indexRange(start: number, end: number): Generator<void> {
    const first = Math.max(0, Math.floor(start / SEGMENT_BYTES)) * SEGMENT_BYTES
    for (let offset = first; offset < Math.min(end, this.#file.size); offset += SEGMENT_BYTES) {
      if (this.#indexed.has(offset)) continue
      this.#indexed.add(offset)
      yield this.#add(offset, SEGMENT_BYTES)
    }
  }

  /** At best so close together that a moved block has one, and cheap to take however large the file is. */
  *#indexSamples(blockBytes: number): Generator<void> {
    const { size } = this.#file
    const affordable = Math.ceil((size * WANTED_BYTES_PER_SAMPLE) / this.wantedBytes)
    const step = Math.max(affordable, Math.ceil(blockBytes / 2), 2 * SAMPLE_BYTES)
    for (let offset = 0; offset < size; offset += step)
      if (!this.#isIndexed(offset)) yield this.#add(offset, SAMPLE_BYTES)
  }

  #isIndexed(offset: number): boolean {
    return this.#indexed.has(offset - (offset % SEGMENT_BYTES))
  }

  #add(start: number, length: number): void {
    const { size } = this.#file
    const slots = Math.min(MOST_SLOTS, 2 ** Math.ceil(Math.log2(1 + (2 * size) / BYTES_PER_SLOT)))
    this.#index ??= { checksums: new Uint32Array(slots), offsets: new Float64Array(slots) }
    const bytes = this.bytesAt(start, Math.min(length, size - start))
    for (const { offset, checksum } of bytes ? chunksOf(bytes) : []) {
      this.#index.checksums[checksum % slots] = checksum
      this.#index.offsets[checksum % slots] = start + offset
    }
  }

  readonly #offsetOf = (checksum: number): number | undefined => {
    if (this.#index === undefined) return undefined
    const { checksums, offsets } = this.#index
    const slot = checksum % checksums.length
    return checksums[slot] === checksum ? offsets[slot] : undefined
  }
}

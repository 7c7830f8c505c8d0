import { StoreInUseError, type StoreSettings } from '@softstate/core'
import type { Datastore } from 'interface-datastore'
import { NamespaceRecords } from './namespace-records.js'
import {
  damaged,
  decodeHead,
  decodeOwner,
  decodeSegment,
  type Entry,
  encodeHead,
  encodeSegment,
  type Head,
  joinSegments,
  type Segment,
  sealSegment,
} from './records.js'

const HEAD = 'head'
const NAME_DIGITS = 14
const PARALLEL_READS = 32
const DELETES_PER_BATCH = 1024

/** A read at `open` costs as much as decoding a dozen ids, so smaller segments are merged. */
const SMALL_SEGMENT_BYTES = 2048
const SEGMENTS_PER_MERGE = 512
const MAX_TAIL_BYTES = SEGMENTS_PER_MERGE * SMALL_SEGMENT_BYTES
/** Reclaiming space costs a few file rewrites however little it frees. */
const MERGES_PER_RECLAIM = 32

/**
 * One namespace's numbered segments. Each write is one `put`, and no step relies on the order or
 * the atomicity of a batch or a query, which `interface-datastore` does not promise.
 */
export class SegmentStore {
  readonly #records: NamespaceRecords
  readonly #prefix: string
  readonly #owner = Math.floor(Math.random() * Number.MAX_SAFE_INTEGER)
  /** The numbers of the segments that no other replaces, given up or not, in order. */
  #present: number[] = []
  /** Those that were given up or merged, until they are deleted. */
  #leftovers: number[] = []
  /** The latest segments, as they were written, until they are merged. */
  #tail: Uint8Array[] = []
  #tailBytes = 0
  /** The merges whose leftovers still take space, and the first segment that they replaced. */
  #unreclaimed = { merges: 0, first: 0 }
  #bytesRead = 0
  #oldestKept = 0
  #next = 0

  constructor(datastore: Datastore, encodedNamespace: string) {
    this.#records = new NamespaceRecords(datastore, encodedNamespace)
    this.#prefix = this.#records.prefix
  }

  /** Set when no further write would be safe. */
  get failure(): Error | undefined {
    return this.#records.failure
  }

  get next(): number {
    return this.#next
  }

  /** After `read`: whether there are many small segments, from short runs or a writer that merged none. */
  get isFragmented(): boolean {
    const count = this.#present.length - this.#givenUpCount()
    return count > 2 * SEGMENTS_PER_MERGE && this.#bytesRead / count < SMALL_SEGMENT_BYTES / 2
  }

  /** Finds the segments, and returns the stored settings. It writes nothing. */
  async open(): Promise<Partial<StoreSettings>> {
    const head = await this.#readHead()
    const written = head?.written ?? 0
    await this.#list()
    if (this.#next < written) throw this.#missing(written - 1)
    if (this.#next === 0) return head?.settings ?? {}
    if (head === undefined) throw damaged(this.#prefix + HEAD, 'is missing')
    // Version 1 did not record the retention, and any guess at it could delete live ids.
    return head.settings ?? { retentionMs: Infinity }
  }

  /** The settings in the head, if any, without a look at the segments. */
  async readSettings(): Promise<Partial<StoreSettings> | undefined> {
    return (await this.#readHead())?.settings
  }

  /** Checks and yields every needed segment, newest first. */
  async *read(): AsyncGenerator<Segment> {
    const unread = this.#present
    const read: number[] = []
    let wanted = this.#next - 1
    while (wanted >= this.#oldestKept) {
      const numbers = unread.splice(-PARALLEL_READS).reverse()
      if (numbers.length === 0) throw this.#missing(wanted)
      const records = await Promise.all(numbers.map((number) => this.#records.get(nameOf(number))))
      for (const [at, number] of numbers.entries()) {
        if (number > wanted || wanted < this.#oldestKept) {
          this.#leftovers.push(number)
          continue
        }
        const bytes = records[at]
        if (number < wanted || bytes === undefined) throw this.#missing(wanted)
        const segment = decodeSegment(bytes, this.#prefix + nameOf(number), number)
        if (read.push(number) === 1) this.#oldestKept = segment.oldestKept
        this.#bytesRead += bytes.length
        wanted -= 1 + segment.replaces
        yield segment
      }
    }
    this.#leftovers = this.#leftovers.concat(unread)
    this.#present = read.reverse()
  }

  /** Makes this the only writer. A datastore has no lock, so an earlier one finds out by asking. */
  async takeOver(settings: StoreSettings): Promise<void> {
    await this.writeHead(settings)
    if (await this.#records.get(nameOf(this.#next))) throw this.#takenOver()
  }

  async checkOwner(): Promise<void> {
    if (this.failure) throw this.failure
    const head = await this.#records.getOftenRead(HEAD)
    try {
      if (head === undefined) throw damaged(this.#prefix + HEAD, 'is missing')
      if (decodeOwner(head, this.#prefix + HEAD) !== this.#owner) throw this.#takenOver()
    } catch (error) {
      this.#records.failure = error as Error
      throw error
    }
  }

  writeHead(settings: StoreSettings): Promise<void> {
    return this.#records.put(
      HEAD,
      encodeHead({ owner: this.#owner, written: this.#next, settings }),
    )
  }

  /** Adds a segment, which also gives up those before `oldestKept`. */
  append(entries: Entry[], oldestKept = this.#oldestKept): Promise<void> {
    const header = { number: this.#next, oldestKept, replaces: 0 }
    return this.#add(encodeSegment(header, entries), oldestKept)
  }

  /** Adds what `encodeRanges` made. */
  appendEncoded(bytes: Uint8Array): Promise<void> {
    const header = { number: this.#next, oldestKept: this.#oldestKept, replaces: 0 }
    return this.#add(sealSegment(bytes, header), this.#oldestKept)
  }

  /** Merges small segments, and deletes those that are no longer read. */
  async tidy(): Promise<void> {
    if (this.#tail.length >= SEGMENTS_PER_MERGE) await this.#mergeTail()
    for (const number of this.#present.splice(0, this.#givenUpCount())) this.#leftovers.push(number)
    while (this.#leftovers.length > 0) {
      const numbers = this.#leftovers.slice(-DELETES_PER_BATCH)
      await this.#records.deleteAll(numbers.map(nameOf))
      this.#leftovers.length -= numbers.length
    }
    if (this.#unreclaimed.merges >= MERGES_PER_RECLAIM) this.reclaimMerged()
  }

  /** Until then, `open` must check and skip what the merges deleted. */
  reclaimMerged(): void {
    const { merges, first } = this.#unreclaimed
    if (merges > 0) this.#records.reclaim(nameOf(first), nameOf(this.#next))
    this.#unreclaimed.merges = 0
  }

  reclaimGivenUp(): void {
    if (this.#oldestKept > 0) this.#records.reclaim(nameOf(0), nameOf(this.#oldestKept - 1))
  }

  async #add(bytes: Uint8Array, oldestKept: number): Promise<void> {
    await this.#records.put(nameOf(this.#next), bytes)
    this.#oldestKept = oldestKept
    this.#present.push(this.#next++)
    this.#tail.push(bytes)
    this.#tailBytes += bytes.length
    while (this.#tail.length > this.#next - oldestKept || this.#tailBytes > MAX_TAIL_BYTES) {
      this.#tailBytes -= (this.#tail.shift() as Uint8Array).length
    }
  }

  async #mergeTail(): Promise<void> {
    await this.checkOwner()
    const header = { number: this.#next, oldestKept: this.#oldestKept, replaces: this.#tail.length }
    await this.#records.put(nameOf(this.#next), joinSegments(header, this.#tail))
    if (this.#unreclaimed.merges++ === 0) this.#unreclaimed.first = this.#next - header.replaces
    this.#leftovers = this.#leftovers.concat(this.#present.splice(-header.replaces))
    this.#present.push(this.#next++)
    this.#tail = []
    this.#tailBytes = 0
  }

  #givenUpCount(): number {
    const firstKept = this.#present.findIndex((number) => number >= this.#oldestKept)
    return firstKept === -1 ? this.#present.length : firstKept
  }

  async #list(): Promise<void> {
    for (const name of await this.#records.names()) {
      if (name === HEAD) continue
      const number = Number.parseInt(name, 16)
      if (!Number.isSafeInteger(number) || number < 0 || name !== nameOf(number)) {
        throw damaged(this.#prefix + name, 'does not belong there')
      }
      this.#present.push(number)
      this.#next = Math.max(this.#next, number + 1)
    }
    this.#present.sort((a, b) => a - b)
  }

  async #readHead(): Promise<Head | undefined> {
    const bytes = await this.#records.get(HEAD)
    return bytes && decodeHead(bytes, this.#prefix + HEAD)
  }

  #missing(number: number): Error {
    return damaged(this.#prefix + nameOf(number), 'is missing')
  }

  #takenOver(): Error {
    return new StoreInUseError(`Another Inbox has opened ${this.#prefix} in this datastore`)
  }
}

function nameOf(number: number): string {
  return number.toString(16).padStart(NAME_DIGITS, '0')
}

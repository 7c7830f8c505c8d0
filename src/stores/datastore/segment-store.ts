import {
  StoreDamagedError,
  StoreFailedError,
  StoreInUseError,
  type StoreSettings,
} from '@softstate/core'
import { type Datastore, Key } from 'interface-datastore'
import {
  damaged,
  decodeHead,
  decodeOwner,
  decodeSegment,
  encodeHead,
  encodeSegment,
  type Head,
  type Segment,
  sealSegment,
} from './records.js'

const HEAD = 'head'
const NAME_DIGITS = 14
const PARALLEL_READS = 32
const DELETES_PER_BATCH = 1024

type MaybeLevelDatastore = { db?: { compactRange?(start: string, end: string): Promise<void> } }

/**
 * One namespace's numbered segments. Each write is one `put`, and no step relies on the order or
 * the atomicity of a batch or a query, which `interface-datastore` does not promise.
 */
export class SegmentStore {
  /** Set when no further write would be safe. */
  failure: Error | undefined
  readonly #datastore: Datastore
  readonly #prefix: string
  readonly #owner = Math.floor(Math.random() * Number.MAX_SAFE_INTEGER)
  /** The oldest segment that may still be there, needed or not. */
  #oldestPresent = 0
  #oldestKept = 0
  #next = 0

  constructor(datastore: Datastore, encodedNamespace: string) {
    this.#datastore = datastore
    this.#prefix = `/softstate/inbox/${encodedNamespace}/`
  }

  get next(): number {
    return this.#next
  }

  /** Finds the segments, and returns the stored settings. It writes nothing. */
  async open(): Promise<Partial<StoreSettings>> {
    const head = await this.#readHead()
    const written = head?.written ?? 0
    await this.#findEnds()
    if (this.#next < written) throw damaged(this.#prefix + nameOf(written - 1), 'is missing')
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
    if (this.#next === 0) return
    const newest = await this.#readSegment(this.#next - 1)
    this.#oldestKept = newest.oldestKept
    yield newest
    for (let end = newest.number; end > this.#oldestKept; end -= PARALLEL_READS) {
      const length = Math.min(PARALLEL_READS, end - this.#oldestKept)
      yield* await Promise.all(Array.from({ length }, (_, at) => this.#readSegment(end - 1 - at)))
    }
  }

  /** Makes this the only writer. A datastore has no lock, so an earlier one finds out by asking. */
  async takeOver(settings: StoreSettings): Promise<void> {
    await this.writeHead(settings)
    if (await this.#get(nameOf(this.#next))) throw this.#takenOver()
  }

  async checkOwner(): Promise<void> {
    if (this.failure) throw this.failure
    const head = await this.#get(HEAD)
    try {
      if (head === undefined) throw damaged(this.#prefix + HEAD, 'is missing')
      if (decodeOwner(head, this.#prefix + HEAD) !== this.#owner) throw this.#takenOver()
    } catch (error) {
      this.failure = error as Error
      throw error
    }
  }

  writeHead(settings: StoreSettings): Promise<void> {
    return this.#put(HEAD, encodeHead({ owner: this.#owner, written: this.#next, settings }))
  }

  /** Adds a segment, which also gives up those before `oldestKept`. */
  async append(entries: Segment['entries'], oldestKept = this.#oldestKept): Promise<void> {
    await this.#put(nameOf(this.#next), encodeSegment({ number: this.#next, oldestKept, entries }))
    this.#oldestKept = oldestKept
    this.#next++
  }

  /** Adds what `encodeRanges` made. */
  async appendEncoded(bytes: Uint8Array): Promise<void> {
    await this.#put(nameOf(this.#next), sealSegment(bytes, this.#next, this.#oldestKept))
    this.#next++
  }

  async deleteGivenUp(): Promise<void> {
    while (this.#oldestPresent < this.#oldestKept) {
      const end = Math.min(this.#oldestKept, this.#oldestPresent + DELETES_PER_BATCH)
      const batch = this.#datastore.batch()
      for (let at = this.#oldestPresent; at < end; at++) batch.delete(this.#key(nameOf(at)))
      await this.#write(() => batch.commit())
      this.#oldestPresent = end
    }
  }

  /**
   * LevelDB compacts in key order, so with keys that only rise it never returns to the deleted
   * ones, and their space is never freed. Asked to, it does that in the background.
   */
  reclaimSpace(): void {
    if (this.#oldestPresent === 0) return
    const { db } = this.#datastore as MaybeLevelDatastore
    const [first, last] = [0, this.#oldestPresent - 1].map((at) => this.#prefix + nameOf(at))
    // The next call covers this range again.
    db?.compactRange?.(first, last).catch(() => {})
  }

  async #findEnds(): Promise<void> {
    let oldest = Infinity
    try {
      for await (const key of this.#datastore.queryKeys({ prefix: this.#prefix })) {
        const name = key.toString().slice(this.#prefix.length)
        if (name === HEAD) continue
        const number = Number.parseInt(name, 16)
        if (!Number.isSafeInteger(number) || number < 0 || name !== nameOf(number)) {
          throw damaged(key.toString(), 'does not belong there')
        }
        oldest = Math.min(oldest, number)
        this.#next = Math.max(this.#next, number + 1)
      }
    } catch (error) {
      throw error instanceof StoreDamagedError ? error : readFailure(error)
    }
    this.#oldestPresent = Math.min(oldest, this.#next)
  }

  async #readHead(): Promise<Head | undefined> {
    const bytes = await this.#get(HEAD)
    return bytes && decodeHead(bytes, this.#prefix + HEAD)
  }

  async #readSegment(number: number): Promise<Segment> {
    const name = nameOf(number)
    const bytes = await this.#get(name)
    if (bytes === undefined) throw damaged(this.#prefix + name, 'is missing')
    return decodeSegment(bytes, this.#prefix + name, number)
  }

  async #get(name: string): Promise<Uint8Array | undefined> {
    try {
      return await this.#datastore.get(this.#key(name))
    } catch (error) {
      if ((error as Error).name === 'NotFoundError') return undefined
      throw readFailure(error)
    }
  }

  #put(name: string, bytes: Uint8Array): Promise<void> {
    return this.#write(() => this.#datastore.put(this.#key(name), bytes))
  }

  async #write(write: () => unknown): Promise<void> {
    try {
      await write()
    } catch (error) {
      // By name, since the datastore may come from another copy of this package.
      const name = (error as Error | undefined)?.name
      const isDescribed = name === 'StoreFailedError' || name === 'StoreDamagedError'
      const failure = isDescribed
        ? (error as Error)
        : new StoreFailedError('Cannot write to the store', error)
      // LevelDB would take more writes after a torn one, and drop them all at its next start.
      if (name === 'StoreDamagedError' || failure.message.includes('IO error'))
        this.failure = failure
      throw failure
    }
  }

  #takenOver(): Error {
    return new StoreInUseError(`Another Inbox has opened ${this.#prefix} in this datastore`)
  }

  #key(name: string): Key {
    return new Key(this.#prefix + name, false)
  }
}

function nameOf(number: number): string {
  return number.toString(16).padStart(NAME_DIGITS, '0')
}

function readFailure(cause: unknown): Error {
  return new StoreFailedError('Cannot read the store', cause)
}

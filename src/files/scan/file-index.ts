import { hash } from 'node:crypto'
import { GroupedWrites } from '@softstate/core/internal'
import { type Datastore, Key } from 'interface-datastore'
import { type BlockId, idOfDigest } from '../../content/unixfs/block.js'

const PREFIX = '/softstate/files/'
/** A record's first byte. Both versions have the same layout. */
const FINAL = 1
const PROVISIONAL = 2
const DIGEST_BYTES = 32
const CHECKSUM_BYTES = 8
const LARGEST_BATCH = 1_000
const SAVE_INTERVAL_MS = 1_000

/** Remembers the chunks of each file by its stamp. It is a cache: what it lacks is hashed again. */
export class FileIndex {
  readonly #chunks = new Map<string, readonly BlockId[]>()
  /** Stamps of files that a memory map may have changed since, with no trace in their stats. */
  readonly #provisional = new Set<string>()
  /** Stamps whose stored record is out of date. */
  readonly #unsaved = new Set<string>()
  readonly #store: Datastore
  readonly #onFault: (error: unknown) => void
  readonly #writes = new GroupedWrites<void>(() => this.#write().catch(this.#onFault))
  #savedAtMs = 0

  constructor(store: Datastore, onFault: (error: unknown) => void) {
    this.#store = store
    this.#onFault = onFault
  }

  /** Never rejects: what cannot be read is reported, and hashed again. */
  async load(): Promise<this> {
    try {
      for await (const { key, value } of this.#store.query({ prefix: PREFIX })) {
        const stamp = key.toString().slice(PREFIX.length)
        const chunks = decodeRecord(stamp, value)
        if (chunks) this.#chunks.set(stamp, chunks)
        else this.#unsaved.add(stamp)
        if (chunks && value[0] === PROVISIONAL) this.#provisional.add(stamp)
      }
    } catch (error) {
      this.#onFault(error)
    }
    return this
  }

  get(stamp: string): readonly BlockId[] | undefined {
    return this.#chunks.get(stamp)
  }

  isProvisional(stamp: string): boolean {
    return this.#provisional.has(stamp)
  }

  stamps(): IterableIterator<string> {
    return this.#chunks.keys()
  }

  /** Saves now and then, so that an import which is killed goes on from where it was. */
  async set(stamp: string, chunks: readonly BlockId[], isProvisional = false): Promise<void> {
    this.#chunks.set(stamp, chunks)
    if (isProvisional) this.#provisional.add(stamp)
    else this.#provisional.delete(stamp)
    this.#unsaved.add(stamp)
    if (performance.now() - this.#savedAtMs > SAVE_INTERVAL_MS) await this.save()
  }

  delete(stamp: string): void {
    this.#provisional.delete(stamp)
    if (this.#chunks.delete(stamp)) this.#unsaved.add(stamp)
  }

  /** Never rejects: a failed write is reported, and costs only hashing at the next start. */
  save(): Promise<void> {
    this.#savedAtMs = performance.now()
    return this.#writes.add()
  }

  async #write(): Promise<void> {
    const stamps = [...this.#unsaved]
    this.#unsaved.clear()
    for (let start = 0; start < stamps.length; start += LARGEST_BATCH) {
      const batch = this.#store.batch()
      for (const stamp of stamps.slice(start, start + LARGEST_BATCH)) {
        const key = new Key(PREFIX + stamp, false)
        const chunks = this.#chunks.get(stamp)
        const version = this.#provisional.has(stamp) ? PROVISIONAL : FINAL
        if (chunks) batch.put(key, encodeRecord(stamp, version, chunks))
        else batch.delete(key)
      }
      await batch.commit()
    }
  }
}

function checksum(stamp: string, body: Uint8Array): Buffer {
  const digest = hash('sha256', Buffer.concat([Buffer.from(stamp), body]), 'buffer')
  return digest.subarray(0, CHECKSUM_BYTES)
}

function encodeRecord(stamp: string, version: number, chunks: readonly BlockId[]): Uint8Array {
  // In one buffer, behind the stamp that the checksum covers too: an import writes one for each file.
  const whole = Buffer.allocUnsafe(stamp.length + 1 + chunks.length * DIGEST_BYTES + CHECKSUM_BYTES)
  let end = whole.writeUInt8(version, whole.write(stamp))
  for (const id of chunks) end += whole.write(id.slice(-2 * DIGEST_BYTES), end, 'hex')
  whole.write(hash('sha256', whole.subarray(0, end)), end, 'hex')
  return whole.subarray(stamp.length)
}

function decodeRecord(stamp: string, record: Uint8Array): BlockId[] | undefined {
  const body = record.subarray(0, -CHECKSUM_BYTES)
  const isWhole = checksum(stamp, body).equals(record.subarray(-CHECKSUM_BYTES))
  const isKnown = body[0] === FINAL || body[0] === PROVISIONAL
  if (!isWhole || !isKnown || body.length % DIGEST_BYTES !== 1) return undefined
  return Array.from({ length: (body.length - 1) / DIGEST_BYTES }, (_, index) =>
    idOfDigest(body.subarray(1 + index * DIGEST_BYTES, 1 + (index + 1) * DIGEST_BYTES)),
  )
}

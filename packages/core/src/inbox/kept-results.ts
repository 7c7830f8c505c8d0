import type { MessageId } from '../dedup/config.js'
import type { KeptResult } from './seen-store.js'

/** The map's slot, two objects, and the headers of the strings. */
const ENTRY_BYTES = 256

interface Entry {
  key: string
  result: KeptResult
  older: Entry | undefined
  newer: Entry | undefined
}

/**
 * Results in memory, in the order in which their ids leave the set, so that those of dead ids are
 * found at the old end. A list keeps the order: a Map slows down when it is emptied from the front.
 */
export class KeptResults {
  /** The most memory that they take. */
  bytes = 0
  readonly #entries = new Map<string, Entry>()
  #oldest: Entry | undefined
  #newest: Entry | undefined

  get(id: MessageId): KeptResult | undefined {
    return this.#find(id)?.result
  }

  /** Replaces the id's result, or with none removes it. */
  set(id: MessageId, result: KeptResult | undefined, end: 'newest' | 'oldest' = 'newest'): void {
    const held = this.#find(id)
    if (held) this.#remove(held)
    if (result === undefined) return
    const [older, newer] = end === 'newest' ? [this.#newest, undefined] : [undefined, this.#oldest]
    const entry = { key: keyOf(id), result, older, newer }
    this.#link(older, entry)
    this.#link(entry, newer)
    this.#entries.set(entry.key, entry)
    this.bytes += bytesOf(entry)
  }

  dropDead(isLive: (id: MessageId) => boolean): void {
    while (this.#oldest && !isLive(idOf(this.#oldest.key))) this.#remove(this.#oldest)
  }

  #find(id: MessageId): Entry | undefined {
    return this.#oldest && this.#entries.get(keyOf(id))
  }

  #remove(entry: Entry): void {
    this.#link(entry.older, entry.newer)
    this.#entries.delete(entry.key)
    this.bytes -= bytesOf(entry)
  }

  #link(older: Entry | undefined, newer: Entry | undefined): void {
    if (older) older.newer = newer
    else this.#oldest = newer
    if (newer) newer.older = older
    else this.#newest = older
  }
}

/** For a store that keeps text. Only routes keep bytes, so a browser never comes to `Buffer`. */
export function stringifyKeptResult({ json, fingerprint, bytes }: KeptResult): string {
  return JSON.stringify({
    fingerprint,
    json,
    bytes: bytes && Buffer.from(bytes).toString('base64'),
  })
}

/** Undefined if the text is not from `stringifyKeptResult`. */
export function parseKeptResult(text: string): KeptResult | undefined {
  try {
    const { json, fingerprint, bytes } = JSON.parse(text)
    const isText = (member: unknown): boolean => member === undefined || typeof member === 'string'
    if (![json, fingerprint, bytes].every(isText)) return undefined
    if (bytes === undefined) return { json, fingerprint }
    return { json, fingerprint, bytes: new Uint8Array(Buffer.from(bytes, 'base64')) }
  } catch {
    return undefined
  }
}

export function keyOf(id: MessageId): string {
  return typeof id === 'string' ? `s${id}` : `b${Reflect.apply(String.fromCharCode, null, id)}`
}

function idOf(key: string): MessageId {
  const id = key.slice(1)
  return key[0] === 's' ? id : Uint8Array.from(id, (character) => character.charCodeAt(0))
}

function bytesOf({ key, result: { json = '', fingerprint = '', bytes } }: Entry): number {
  const ofBytes = bytes ? ENTRY_BYTES + bytes.length : 0
  return ENTRY_BYTES + ofBytes + 2 * (key.length + json.length + fingerprint.length)
}

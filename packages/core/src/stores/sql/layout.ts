// What the PostgreSQL and SQLite formats have in common. docs/reference/formats.md describes both.
import type { MessageId } from '../../dedup/config.js'
import type { KeptResult, StoreSettings } from '../../inbox/seen-store.js'
import { readStoreSettings } from '../../inbox/settings.js'
import { StoreDamagedError } from '../../inbox/store-errors.js'

/** Rows cost no memory, and a week covers a broker's retries and a long weekend's outage. */
export const SQL_DEFAULTS = { retentionMs: 7 * 86_400_000 }
/** How many rows one step of expiry takes. */
export const EXPIRY_STEP = 1000
/** The pause after a step that left no backlog. */
export const EXPIRY_PAUSE_MS = 1000

/** An index entry of PostgreSQL holds about 2,700 bytes, and the longest id has 3,072 in UTF-8. */
const MOST_UTF8_BYTES = 2048

/** A letter for the kind, and then the whole id. No text column takes NUL and lone surrogates. */
export function encodeId(id: MessageId): Buffer {
  if (typeof id !== 'string') return Buffer.concat([Buffer.from('b'), id])
  const utf8 = Buffer.from(`s${id}`)
  if (utf8.length - 1 <= MOST_UTF8_BYTES && !/\p{Cs}/u.test(id)) return utf8
  return Buffer.concat([Buffer.from('u'), Buffer.from(id, 'utf16le')])
}

/** For an id that was text. */
export function decodeId(stored: Uint8Array): string {
  const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length)
  return bytes.toString(bytes[0] === 'u'.charCodeAt(0) ? 'utf16le' : 'utf8', 1)
}

/** From the columns `result`, `fingerprint` and `bytes`. */
export function keptResult(
  json: string | null,
  fingerprint: string | null,
  bytes: Uint8Array | null,
): KeptResult | undefined {
  if (json === null && fingerprint === null) return undefined
  return { json: json ?? undefined, fingerprint: fingerprint ?? undefined, ...(bytes && { bytes }) }
}

export function decodeSettings(json: string): Partial<StoreSettings> {
  try {
    return readStoreSettings(JSON.parse(json))
  } catch {
    throw new StoreDamagedError(
      "This namespace's settings in softstate_namespaces are not valid. Nothing was changed",
    )
  }
}

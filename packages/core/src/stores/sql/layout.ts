// What the PostgreSQL and SQLite formats have in common. docs/reference/formats.md describes both.
import type { MessageId } from '../../dedup/config.js'
import type { KeptResult, StoreSettings } from '../../inbox/seen-store.js'
import { readStoreSettings } from '../../inbox/settings.js'
import { StoreDamagedError, StoreVersionError } from '../../inbox/store-errors.js'

export const FORMAT = 1
export const TABLES = ['softstate_format', 'softstate_namespaces', 'softstate_ids']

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

/** From the columns `result` and `fingerprint`. */
export function keptResult(
  json: string | null,
  fingerprint: string | null,
): KeptResult | undefined {
  if (json === null && fingerprint === null) return undefined
  return { json: json ?? undefined, fingerprint: fingerprint ?? undefined }
}

/** `versions` are the rows of `softstate_format`, and `tables` those of `TABLES` that exist. */
export function checkFormat(tables: string[], versions: unknown[]): void {
  const version = versions.length === 1 ? Number(versions[0]) : Number.NaN
  if (version > FORMAT) {
    throw new StoreVersionError(
      `softstate_format says version ${version}, and this softstate reads ${FORMAT}: upgrade it`,
    )
  }
  const missing = TABLES.find((table) => !tables.includes(table))
  if (missing) throw damaged(`The table ${missing} is missing`)
  if (version !== FORMAT) throw damaged('softstate_format does not hold one known version')
}

export function decodeSettings(json: string): Partial<StoreSettings> {
  try {
    return readStoreSettings(JSON.parse(json))
  } catch {
    throw damaged("This namespace's settings in softstate_namespaces are not valid")
  }
}

function damaged(what: string): Error {
  return new StoreDamagedError(`${what}. Nothing was changed`)
}

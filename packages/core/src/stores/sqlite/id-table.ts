import type { KeptResult } from '../../inbox/seen-store.js'
import { EARLIEST_TRUE_MS } from '../../inbox/unset-clock.js'
import { keptResult } from '../sql/layout.js'
import { columns, type SqliteDatabase, type SqliteStatement } from './driver.js'
import type { Namespace } from './namespace.js'

/** A longer result gets a row of its own, since a search reads the whole of each id's row it passes. */
const LONGEST_INLINE_RESULT = 512

type Use =
  | 'add'
  | 'find'
  | 'findResult'
  | 'renew'
  | 'finish'
  | 'keepApart'
  | 'remove'
  | 'removeApart'
  | 'postpone'

/** An id has expired if its time lies between this and now. An earlier one is of an unset clock. */
export function expiredFrom(nowMs: number): number {
  return nowMs < EARLIEST_TRUE_MS ? -Infinity : EARLIEST_TRUE_MS
}

/** One namespace's ids and results. A key is an encoded id. It begins no transaction. */
export class IdTable {
  readonly #namespace: Namespace
  readonly #statements: Record<Use, SqliteStatement>

  constructor(database: SqliteDatabase, namespace: Namespace) {
    const { number } = namespace
    const row = `namespace = ${number} AND id = ?`
    const prepare = (sql: string): SqliteStatement => database.prepare(sql)
    this.#namespace = namespace
    this.#statements = {
      add: prepare(`INSERT OR IGNORE INTO softstate_seen (namespace, id, seen_at, kept_until, unfinished)
        VALUES (${number}, ?, ?, ?, ?)`),
      find: prepare(`SELECT seen_at, kept_until FROM softstate_seen WHERE ${row}`),
      findResult: prepare(`SELECT fingerprint, coalesce(seen.result, apart.result) AS json, bytes
        FROM softstate_seen AS seen LEFT JOIN softstate_results AS apart USING (namespace, id)
        WHERE ${row}`),
      renew: prepare(`UPDATE softstate_seen SET seen_at = ?, kept_until = ? WHERE ${row}`),
      finish: prepare(`UPDATE softstate_seen SET unfinished = NULL, result = ?, fingerprint = ?
        WHERE ${row} AND unfinished = 0`),
      keepApart: prepare(
        `INSERT OR REPLACE INTO softstate_results (namespace, id, result, bytes) VALUES (${number}, ?, ?, ?)`,
      ),
      remove: prepare(`DELETE FROM softstate_seen WHERE ${row}`),
      removeApart: prepare(`DELETE FROM softstate_results WHERE ${row}`),
      postpone:
        prepare(`UPDATE softstate_seen SET seen_at = seen_at + ?, kept_until = kept_until + ?
        WHERE namespace = ${number} AND coalesce(seen_at, kept_until - ?) <= ?`),
    }
  }

  /**
   * Stores the id, unless it is live: then it returns when that expires.
   *
   * A row that is `unfinished` breaks a deferred foreign key, so until `finish` no commit can succeed.
   * The mark lies in a page that the commit writes anyway.
   */
  add(
    key: Uint8Array,
    nowMs: number,
    retentionMs: number,
    isUnfinished: boolean,
  ): number | undefined {
    const mark = isUnfinished ? 0 : null
    if (this.#statements.add.run(key, nowMs, nowMs + retentionMs, mark).changes > 0)
      return undefined
    const expiryMs = this.liveUntil(key, nowMs)
    if (expiryMs !== undefined) return expiryMs
    this.remove(key)
    this.#statements.add.run(key, nowMs, nowMs + retentionMs, mark)
    return undefined
  }

  /** False if the row is gone, because the transaction that added it was rolled back. */
  finish(key: Uint8Array, { json, fingerprint, bytes }: KeptResult = {}): boolean {
    const isApart = json !== undefined && json.length > LONGEST_INLINE_RESULT
    const inline = isApart ? null : (json ?? null)
    if (Number(this.#statements.finish.run(inline, fingerprint ?? null, key).changes) === 0)
      return false
    if (isApart || bytes) this.#statements.keepApart.run(key, isApart ? json : null, bytes ?? null)
    return true
  }

  /** Undefined if the id is not live. */
  liveUntil(key: Uint8Array, nowMs: number): number | undefined {
    const [seenAtMs = null, keptUntilMs] = columns<[number | null, number]>(
      this.#statements.find.get(key),
    )
    if (keptUntilMs === undefined) return undefined
    if (keptUntilMs > nowMs || keptUntilMs < expiredFrom(nowMs)) return keptUntilMs
    const expiryMs = this.#namespace.readExpiryRule()?.(seenAtMs, keptUntilMs) ?? keptUntilMs
    return expiryMs > nowMs ? expiryMs : undefined
  }

  findResult(key: Uint8Array): KeptResult | undefined {
    const [fingerprint = null, json = null, bytes = null] = columns<
      [string | null, string | null, Uint8Array | null]
    >(this.#statements.findResult.get(key))
    return keptResult(json, fingerprint, bytes)
  }

  renew(key: Uint8Array, nowMs: number, keptUntilMs: number): void {
    this.#statements.renew.run(nowMs, keptUntilMs, key)
  }

  remove(key: Uint8Array): void {
    this.#statements.remove.run(key)
    this.#statements.removeApart.run(key)
  }

  /** Moves the ids seen up to `untilMs`. One of version 1 is taken to have had `retentionMs`. */
  postpone(untilMs: number, byMs: number, retentionMs: number): void {
    this.#statements.postpone.run(byMs, byMs, retentionMs, untilMs)
  }
}

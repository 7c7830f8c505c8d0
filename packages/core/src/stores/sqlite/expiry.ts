import { EXPIRY_PAUSE_MS, EXPIRY_STEP } from '../sql/layout.js'
import type { SqliteDatabase, SqliteStatement } from './connection.js'
import { expiredFrom } from './id-table.js'

/** So the table is gone through while it gains an eighth, and at most about that part is expired. */
const ROWS_PER_NEW_ID = 8
/** Sorts before every id. */
const START = Uint8Array.of(0)

interface Stretch {
  rows: number | bigint
  lastKey: Uint8Array
  soonestMs: number
}

type Use = 'findPlace' | 'savePlace' | 'survey' | 'remove' | 'restamp'

/**
 * Removes expired ids by going round the table in the order of its keys, a stretch at a time. An
 * index of the times would cost every commit a page, and every removed id another.
 */
export class Expiry {
  readonly #statements: Record<Use, SqliteStatement>
  #dueAtMs = 0
  #rowsOwed = 0

  constructor(database: SqliteDatabase, namespace: number) {
    const after = `namespace = ${namespace} AND id > ?`
    const stretch = `${after} AND id <= ?`
    const prepare = (sql: string): SqliteStatement => database.prepare(sql)
    this.#statements = {
      findPlace: prepare(`SELECT swept_to FROM softstate_namespaces WHERE number = ${namespace}`),
      savePlace: prepare(`UPDATE softstate_namespaces SET swept_to = ?
        WHERE number = ${namespace} AND swept_to != ?`),
      survey: prepare(`SELECT count(*) AS "rows", max(id) AS lastKey, min(expires_at) AS soonestMs
        FROM (SELECT id, expires_at FROM softstate_ids WHERE ${after} ORDER BY id LIMIT ?)`),
      remove: prepare(`DELETE FROM softstate_ids WHERE ${stretch} AND expires_at <= ?`),
      restamp: prepare(`UPDATE softstate_ids SET expires_at = ?
        WHERE ${stretch} AND expires_at < ?`),
    }
  }

  noteNewId(): void {
    this.#rowsOwed += ROWS_PER_NEW_ID
  }

  /** Call it inside a transaction. The place is stored, so that short runs get round too. */
  stepIfDue(nowMs: number, retentionMs: number): void {
    if (this.#rowsOwed < EXPIRY_STEP && performance.now() < this.#dueAtMs) return
    const { findPlace, savePlace, survey, remove, restamp } = this.#statements
    const limit = Math.max(EXPIRY_STEP, this.#rowsOwed)
    const place = Object(findPlace.get()).swept_to
    const { rows, lastKey, soonestMs } = survey.get(place, limit) as Stretch
    const trueFromMs = expiredFrom(nowMs)
    let removed = 0
    if (rows > 0 && soonestMs <= nowMs) {
      if (soonestMs < trueFromMs) restamp.run(nowMs + retentionMs, place, lastKey, trueFromMs)
      removed = Number(remove.run(place, lastKey, nowMs).changes)
    }
    const next = rows < limit ? START : lastKey
    savePlace.run(next, next)
    this.#rowsOwed = 0
    const isBehind = removed > limit / 2
    this.#dueAtMs = isBehind ? 0 : performance.now() + EXPIRY_PAUSE_MS
  }
}

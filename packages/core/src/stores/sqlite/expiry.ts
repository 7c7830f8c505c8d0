import { EXPIRY_PAUSE_MS, EXPIRY_STEP } from '../sql/layout.js'
import { columns, type SqliteDatabase, type SqliteStatement } from './driver.js'
import { expiredFrom } from './id-table.js'
import type { Namespace } from './namespace.js'

/** So the table is gone through while it gains an eighth, and at most about that part is expired. */
const ROWS_PER_NEW_ID = 8
/** Sorts before every id. */
const START = Uint8Array.of(0)

type Use =
  'findPlace' | 'savePlace' | 'survey' | 'findDue' | 'extend' | 'remove' | 'removeApart' | 'restamp'

/**
 * Removes expired ids by going round the table in the order of its keys, a stretch at a time. An
 * index of the times would cost every commit a page, and every removed id another.
 */
export class Expiry {
  readonly #namespace: Namespace
  readonly #statements: Record<Use, SqliteStatement>
  #dueAtMs = 0
  #rowsOwed = 0

  constructor(database: SqliteDatabase, namespace: Namespace) {
    const { number } = namespace
    this.#namespace = namespace
    const after = `namespace = ${number} AND id > ?`
    const stretch = `${after} AND id <= ?`
    const due = `FROM softstate_seen WHERE ${stretch} AND kept_until <= ?`
    const prepare = (sql: string): SqliteStatement => database.prepare(sql)
    this.#statements = {
      findPlace: prepare(`SELECT swept_to FROM softstate_namespaces WHERE number = ${number}`),
      savePlace: prepare(`UPDATE softstate_namespaces SET swept_to = ?
        WHERE number = ${number} AND swept_to != ?`),
      survey: prepare(`SELECT count(*), max(id), min(kept_until)
        FROM (SELECT id, kept_until FROM softstate_seen WHERE ${after} ORDER BY id LIMIT ?)`),
      findDue: prepare(`SELECT id, seen_at, kept_until ${due}`),
      extend: prepare(
        `UPDATE softstate_seen SET kept_until = ? WHERE namespace = ${number} AND id = ?`,
      ),
      remove: prepare(`DELETE ${due}`),
      removeApart: prepare(`DELETE FROM softstate_results AS apart WHERE ${stretch} AND NOT EXISTS (
        SELECT 1 FROM softstate_seen WHERE namespace = apart.namespace AND id = apart.id)`),
      restamp: prepare(`UPDATE softstate_seen SET seen_at = ?, kept_until = ?
        WHERE ${stretch} AND kept_until < ?`),
    }
  }

  noteNewId(): void {
    this.#rowsOwed += ROWS_PER_NEW_ID
  }

  /** Call it inside a transaction. The place is stored, so that short runs get round too. */
  stepIfDue(nowMs: number, retentionMs: number): void {
    if (this.#rowsOwed < EXPIRY_STEP && performance.now() < this.#dueAtMs) return
    const { findPlace, savePlace, survey, remove, removeApart, restamp } = this.#statements
    const limit = Math.max(EXPIRY_STEP, this.#rowsOwed)
    const [place = START] = columns<[Uint8Array]>(findPlace.get())
    const [rows, lastKey, soonestMs] = columns(survey.get(place, limit)) as [
      number | bigint,
      Uint8Array,
      number,
    ]
    const trueFromMs = expiredFrom(nowMs)
    let removed = 0
    if (rows > 0 && soonestMs <= nowMs) {
      if (soonestMs < trueFromMs)
        restamp.run(nowMs, nowMs + retentionMs, place, lastKey, trueFromMs)
      this.#extendRaised(place, lastKey, nowMs)
      removed = Number(remove.run(place, lastKey, nowMs).changes)
      removeApart.run(place, lastKey)
    }
    const next = rows < limit ? START : lastKey
    savePlace.run(next, next)
    this.#rowsOwed = 0
    const isBehind = removed > limit / 2
    this.#dueAtMs = isBehind ? 0 : performance.now() + EXPIRY_PAUSE_MS
  }

  /** Saves the rows of a stretch that are past their own time, and that a raised retention keeps. */
  #extendRaised(afterKey: Uint8Array, lastKey: Uint8Array, nowMs: number): void {
    const expiryOf = this.#namespace.readExpiryRule()
    if (!expiryOf) return
    for (const row of this.#statements.findDue.all(afterKey, lastKey, nowMs)) {
      const [key, seenAtMs, keptUntilMs] = columns(row) as [Uint8Array, number | null, number]
      const expiryMs = expiryOf(seenAtMs, keptUntilMs)
      if (expiryMs > nowMs) this.#statements.extend.run(expiryMs, key)
    }
  }
}

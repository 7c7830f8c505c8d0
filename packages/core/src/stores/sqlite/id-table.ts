import type { KeptResult } from '../../inbox/seen-store.js'
import { EARLIEST_TRUE_MS } from '../../inbox/unset-clock.js'
import { keptResult } from '../sql/layout.js'
import type { SqliteDatabase, SqliteStatement } from './connection.js'

type Use = 'add' | 'find' | 'renew' | 'keep' | 'remove' | 'postpone'

/** An id has expired if its time lies between this and now. An earlier one is of an unset clock. */
export function expiredFrom(nowMs: number): number {
  return nowMs < EARLIEST_TRUE_MS ? -Infinity : EARLIEST_TRUE_MS
}

/** One namespace's rows in `softstate_ids`. A key is an encoded id. It begins no transaction. */
export class IdTable {
  readonly #statements: Record<Use, SqliteStatement>

  constructor(database: SqliteDatabase, namespace: number) {
    const row = `namespace = ${namespace} AND id = ?`
    const liveRow = `${row} AND expires_at NOT BETWEEN ? AND ?`
    const prepare = (sql: string): SqliteStatement => database.prepare(sql)
    this.#statements = {
      add: prepare(`INSERT INTO softstate_ids (namespace, id, expires_at)
        VALUES (${namespace}, ?, ?) ON CONFLICT (namespace, id) DO UPDATE
        SET expires_at = excluded.expires_at, result = NULL, fingerprint = NULL
        WHERE expires_at BETWEEN ? AND ?`),
      find: prepare(`SELECT result, fingerprint FROM softstate_ids WHERE ${liveRow}`),
      renew: prepare(`UPDATE softstate_ids SET expires_at = max(expires_at, ?) WHERE ${row}`),
      keep: prepare(`UPDATE softstate_ids SET result = ?, fingerprint = ? WHERE ${row}`),
      remove: prepare(`DELETE FROM softstate_ids WHERE ${liveRow}`),
      postpone: prepare(`UPDATE softstate_ids SET expires_at = expires_at + ?
        WHERE namespace = ${namespace} AND expires_at <= ?`),
    }
  }

  /** False, with no change, if the id is live. */
  add(key: Uint8Array, expiresAtMs: number, nowMs: number): boolean {
    return this.#statements.add.run(key, expiresAtMs, expiredFrom(nowMs), nowMs).changes > 0
  }

  findLive(key: Uint8Array, nowMs: number): { kept: KeptResult | undefined } | undefined {
    const row = this.#statements.find.get(key, expiredFrom(nowMs), nowMs) as
      | Record<'result' | 'fingerprint', string | null>
      | undefined
    return row && { kept: keptResult(row.result, row.fingerprint) }
  }

  renew(key: Uint8Array, expiresAtMs: number): void {
    this.#statements.renew.run(expiresAtMs, key)
  }

  keep(key: Uint8Array, { json, fingerprint }: KeptResult): void {
    this.#statements.keep.run(json ?? null, fingerprint ?? null, key)
  }

  removeLive(key: Uint8Array, nowMs: number): boolean {
    return this.#statements.remove.run(key, expiredFrom(nowMs), nowMs).changes > 0
  }

  postpone(dueByMs: number, byMs: number): void {
    this.#statements.postpone.run(byMs, dueByMs)
  }
}

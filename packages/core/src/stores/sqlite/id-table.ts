import type { KeptResult } from '../../inbox/seen-store.js'
import { EXPIRY_PAUSE_MS, EXPIRY_STEP, keptResult } from '../sql/layout.js'
import type { SqliteDatabase, SqliteStatement } from './connection.js'

type Use = 'add' | 'find' | 'renew' | 'keep' | 'remove' | 'removeExpired' | 'postpone'

/** One namespace's rows in `softstate_ids`. A key is an encoded id. It begins no transaction. */
export class IdTable {
  readonly #statements: Record<Use, SqliteStatement>
  #expiryDueAtMs = 0
  #idsSinceExpiry = 0

  constructor(database: SqliteDatabase, namespace: number) {
    const row = `namespace = ${namespace} AND id = ?`
    const dueBy = `namespace = ${namespace} AND expires_at <= ?`
    const prepare = (sql: string): SqliteStatement => database.prepare(sql)
    this.#statements = {
      add: prepare(`INSERT INTO softstate_ids (namespace, id, expires_at)
        VALUES (${namespace}, ?, ?) ON CONFLICT (namespace, id) DO UPDATE
        SET expires_at = excluded.expires_at, result = NULL, fingerprint = NULL
        WHERE expires_at <= ?`),
      find: prepare(`SELECT result, fingerprint FROM softstate_ids
        WHERE ${row} AND expires_at > ?`),
      renew: prepare(`UPDATE softstate_ids SET expires_at = max(expires_at, ?) WHERE ${row}`),
      keep: prepare(`UPDATE softstate_ids SET result = ?, fingerprint = ? WHERE ${row}`),
      remove: prepare(`DELETE FROM softstate_ids WHERE ${row} AND expires_at > ?`),
      removeExpired: prepare(`DELETE FROM softstate_ids WHERE namespace = ${namespace} AND id IN (
        SELECT id FROM softstate_ids WHERE ${dueBy} LIMIT ?)`),
      postpone: prepare(`UPDATE softstate_ids SET expires_at = expires_at + ? WHERE ${dueBy}`),
    }
  }

  /** False, with no change, if the id is live. */
  add(key: Uint8Array, expiresAtMs: number, nowMs: number): boolean {
    return this.#statements.add.run(key, expiresAtMs, nowMs).changes > 0
  }

  findLive(key: Uint8Array, nowMs: number): { kept: KeptResult | undefined } | undefined {
    const row = this.#statements.find.get(key, nowMs) as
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
    return this.#statements.remove.run(key, nowMs).changes > 0
  }

  postpone(dueByMs: number, byMs: number): void {
    this.#statements.postpone.run(byMs, dueByMs)
  }

  /** Now and then removes a step of expired ids: more than have arrived. */
  expireAfter(newIds: number, nowMs: number): void {
    this.#idsSinceExpiry += newIds
    if (this.#idsSinceExpiry < EXPIRY_STEP / 2 && performance.now() < this.#expiryDueAtMs) return
    const limit = Math.max(EXPIRY_STEP, 2 * newIds)
    const { changes } = this.#statements.removeExpired.run(nowMs, limit)
    this.#idsSinceExpiry = 0
    this.#expiryDueAtMs = changes < limit ? performance.now() + EXPIRY_PAUSE_MS : 0
  }
}

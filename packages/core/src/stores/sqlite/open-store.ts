import type { MessageId } from '../../dedup/config.js'
import type {
  Claim,
  KeptResult,
  OpenStore,
  StoreContext,
  StoreSettings,
  Verdict,
} from '../../inbox/seen-store.js'
import { decodeSettings, encodeId } from '../sql/layout.js'
import { ENDED_BY_HANDLER, TransactionEndedError } from '../sql/transaction-errors.js'
import {
  begin,
  failure,
  inOwnTransaction,
  isInTransaction,
  isLockedOut,
  reporting,
  rollBack,
  type SqliteDatabase,
  type SqliteStatement,
} from './connection.js'
import { IdTable } from './id-table.js'
import { LentDatabase } from './lent-database.js'
import { setUp } from './set-up.js'

const HOLDS_NOTHING = { commit(): void {}, release(): void {} }

/**
 * A claim holds the database's write lock until its handler has returned. Nothing here waits for a
 * promise, so no other code on the connection can get inside that transaction.
 */
export class OpenSqliteStore<Database extends SqliteDatabase> implements OpenStore<Database> {
  readonly isSynchronous = true
  readonly keepsResults = true
  settings: StoreSettings
  readonly #database: Database
  readonly #namespace: number
  readonly #now: () => number
  readonly #ids: IdTable
  readonly #addGuard: SqliteStatement
  readonly #removeGuard: SqliteStatement

  constructor(database: Database, name: string, { defaults, given, now }: StoreContext) {
    const { number, stored } = setUp(database, name)
    this.settings = { ...defaults, ...stored }
    this.#database = database
    this.#namespace = number
    this.#now = now
    this.#ids = new IdTable(database, number)
    this.#addGuard = database.prepare('INSERT INTO softstate_guard (missing) VALUES (-1)')
    this.#removeGuard = database.prepare('DELETE FROM softstate_guard WHERE number = ?')
    this.reconfigure(given)
  }

  claim(ids: MessageId[]): Claim<Database> {
    try {
      begin(this.#database)
    } catch (error) {
      // The holder of the lock may be handling any of these.
      if (isLockedOut(error)) return { verdicts: ids.map(() => 'busy'), ...HOLDS_NOTHING }
      throw failure(error)
    }
    return this.#orRollBack(() => {
      const keys = ids.map(encodeId)
      const nowMs = this.#now()
      const verdicts = this.#add(keys, nowMs)
      if (verdicts.includes('claimed')) return this.#hold(keys[0], verdicts)
      const results = keys.length === 1 ? [this.#ids.findLive(keys[0], nowMs)?.kept] : undefined
      this.#database.exec('COMMIT')
      return { verdicts, results, ...HOLDS_NOTHING }
    })
  }

  record(id: MessageId): void {
    inOwnTransaction(this.#database, () => this.#add([encodeId(id)], this.#now()))
  }

  has(id: MessageId): boolean {
    return reporting(() => this.#ids.findLive(encodeId(id), this.#now()) !== undefined)
  }

  forget(id: MessageId): boolean {
    return inOwnTransaction(this.#database, () => this.#ids.removeLive(encodeId(id), this.#now()))
  }

  /** It merges with what is stored now, so processes undo none of each other's changes. */
  reconfigure(changes: Partial<StoreSettings>): void {
    if (Object.keys(changes).length === 0) return
    const database = this.#database
    const where = `WHERE number = ${this.#namespace}`
    inOwnTransaction(database, () => {
      const row = database.prepare(`SELECT settings FROM softstate_namespaces ${where}`).get()
      const json = JSON.stringify({ ...decodeSettings(Object(row).settings), ...changes })
      database.prepare(`UPDATE softstate_namespaces SET settings = ? ${where}`).run(json)
    })
    this.settings = { ...this.settings, ...changes }
  }

  close(): void {}

  #add(keys: Uint8Array[], nowMs: number): Verdict[] {
    const expiresAtMs = nowMs + this.settings.retentionMs
    this.#ids.expireAfter(keys.length, nowMs)
    return keys.map((key) => {
      if (this.#ids.add(key, expiresAtMs, nowMs)) return 'claimed'
      if (this.settings.expiry === 'last-seen') this.#ids.renew(key, expiresAtMs)
      return 'duplicate'
    })
  }

  #hold(firstKey: Uint8Array, verdicts: Verdict[]): Claim<Database> {
    const database = this.#database
    const guard = this.#addGuard.run().lastInsertRowid
    const lent = new LentDatabase(database)
    const commit = (result?: KeptResult): void => {
      lent.takeBack()
      this.#orRollBack(() => {
        const isIntact = isInTransaction(database) && this.#removeGuard.run(guard).changes > 0
        if (!isIntact) throw new TransactionEndedError(ENDED_BY_HANDLER)
        if (result) this.#ids.keep(firstKey, result)
        database.exec('COMMIT')
      })
    }
    const release = (): void => {
      lent.takeBack()
      rollBack(database)
    }
    return { verdicts, transaction: lent.view, commit, release }
  }

  #orRollBack<Result>(work: () => Result): Result {
    try {
      return work()
    } catch (error) {
      rollBack(this.#database)
      throw failure(error)
    }
  }
}

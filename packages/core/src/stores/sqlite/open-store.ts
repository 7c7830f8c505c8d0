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
  failure,
  isInTransaction,
  isLockedOut,
  reporting,
  type SqliteDatabase,
  type SqliteStatement,
  Transactions,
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
  readonly #transactions: Transactions
  readonly #ids: IdTable
  readonly #clockSteps: { dueByMs: number; byMs: number }[] = []
  readonly #addGuard: SqliteStatement
  readonly #removeGuard: SqliteStatement

  constructor(database: Database, name: string, { defaults, given, now }: StoreContext) {
    const { number, stored } = setUp(database, name)
    this.settings = { ...defaults, ...stored }
    this.#database = database
    this.#namespace = number
    this.#now = now
    this.#transactions = new Transactions(database)
    this.#ids = new IdTable(database, number)
    this.#addGuard = database.prepare('INSERT INTO softstate_guard (missing) VALUES (-1)')
    this.#removeGuard = database.prepare('DELETE FROM softstate_guard WHERE number = ?')
    this.reconfigure(given)
  }

  claim(ids: MessageId[]): Claim<Database> {
    let nowMs: number
    try {
      nowMs = this.#readClock()
      this.#transactions.begin()
    } catch (error) {
      // The holder of the lock may be handling any of these.
      if (isLockedOut(error)) return { verdicts: ids.map(() => 'busy'), ...HOLDS_NOTHING }
      throw failure(error)
    }
    return this.#transactions.orRollBack(() => {
      const keys = ids.map(encodeId)
      const verdicts = this.#add(keys, nowMs)
      if (verdicts.includes('claimed')) return this.#hold(keys[0], verdicts)
      const results = keys.length === 1 ? [this.#ids.findLive(keys[0], nowMs)?.kept] : undefined
      this.#transactions.commit()
      return { verdicts, results, ...HOLDS_NOTHING }
    })
  }

  record(id: MessageId): void {
    const nowMs = this.#readClock()
    this.#transactions.run(() => this.#add([encodeId(id)], nowMs))
  }

  has(id: MessageId): boolean {
    return reporting(() => this.#ids.findLive(encodeId(id), this.#readClock()) !== undefined)
  }

  forget(id: MessageId): boolean {
    const nowMs = this.#readClock()
    return this.#transactions.run(() => this.#ids.removeLive(encodeId(id), nowMs))
  }

  /** Written later, since this can be called inside any transaction. */
  postpone(untilMs: number, byMs: number): void {
    this.#clockSteps.push({ dueByMs: untilMs + this.settings.retentionMs, byMs })
  }

  /** It merges with what is stored now, so processes undo none of each other's changes. */
  reconfigure(changes: Partial<StoreSettings>): void {
    if (Object.keys(changes).length === 0) return
    const database = this.#database
    const where = `WHERE number = ${this.#namespace}`
    this.#transactions.run(() => {
      const row = database.prepare(`SELECT settings FROM softstate_namespaces ${where}`).get()
      const json = JSON.stringify({ ...decodeSettings(Object(row).settings), ...changes })
      database.prepare(`UPDATE softstate_namespaces SET settings = ? ${where}`).run(json)
    })
    this.settings = { ...this.settings, ...changes }
  }

  close(): void {}

  /** The time, once the stored ids have been moved along with a clock that was set forward. */
  #readClock(): number {
    const nowMs = this.#now()
    while (this.#clockSteps.length > 0) {
      const [{ dueByMs, byMs }] = this.#clockSteps
      this.#transactions.run(() => this.#ids.postpone(dueByMs, byMs))
      this.#clockSteps.shift()
    }
    return nowMs
  }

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
      this.#transactions.orRollBack(() => {
        const isIntact = isInTransaction(database) && this.#removeGuard.run(guard).changes > 0
        if (!isIntact) throw new TransactionEndedError(ENDED_BY_HANDLER)
        if (result) this.#ids.keep(firstKey, result)
        this.#transactions.commit()
      })
    }
    const release = (): void => {
      lent.takeBack()
      this.#transactions.rollBack()
    }
    return { verdicts, transaction: lent.view, commit, release }
  }
}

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
  isLockedOut,
  reporting,
  type SqliteDatabase,
  type SqliteStatement,
  Transactions,
} from './connection.js'
import { Expiry } from './expiry.js'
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
  readonly #expiry: Expiry
  readonly #addGuard: SqliteStatement
  readonly #removeGuard: SqliteStatement
  /** How far the clock was set forward since the stored ids were last moved. */
  #clockStepMs = 0

  constructor(database: Database, name: string, { defaults, given, now }: StoreContext) {
    const { number, stored } = setUp(database, name)
    this.settings = { ...defaults, ...stored }
    this.#database = database
    this.#namespace = number
    this.#now = now
    this.#transactions = new Transactions(database)
    this.#ids = new IdTable(database, number)
    this.#expiry = new Expiry(database, number)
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
  postpone(_untilMs: number, byMs: number): void {
    this.#clockStepMs += byMs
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

  close(): void {
    try {
      // The next process could not tell a step from time passing.
      this.#readClock()
    } catch {
      // The database may be closed already.
    }
  }

  /** The time, once the stored ids have been moved along with a clock that was set forward. */
  #readClock(): number {
    const nowMs = this.#now()
    if (this.#clockStepMs > 0) {
      // Not by this process's last time: others may have stored ids since.
      const dueByMs = nowMs - this.#clockStepMs + this.settings.retentionMs
      this.#transactions.run(() => this.#ids.postpone(dueByMs, this.#clockStepMs))
      this.#clockStepMs = 0
    }
    return nowMs
  }

  #add(keys: Uint8Array[], nowMs: number): Verdict[] {
    const expiresAtMs = nowMs + this.settings.retentionMs
    this.#expiry.stepIfDue(nowMs, this.settings.retentionMs)
    return keys.map((key) => {
      if (this.#ids.add(key, expiresAtMs, nowMs)) {
        this.#expiry.noteNewId()
        return 'claimed'
      }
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
        lent.requireIntact()
        const isSameTransaction = this.#removeGuard.run(guard).changes > 0
        if (!isSameTransaction) throw new TransactionEndedError(ENDED_BY_HANDLER)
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

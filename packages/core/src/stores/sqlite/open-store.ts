import type { MessageId } from '../../dedup/config.js'
import type {
  Claim,
  KeptResult,
  OpenStore,
  StoreContext,
  StoreSettings,
  Verdict,
} from '../../inbox/seen-store.js'
import { CommitRefusedError } from '../../inbox/store-errors.js'
import { encodeId } from '../sql/layout.js'
import { Connection } from './connection.js'
import { hasCode, isInTransaction, type SqliteDatabase } from './driver.js'
import { DriverWatch } from './driver-watch.js'
import { Expiry } from './expiry.js'
import { IdTable } from './id-table.js'
import { endedUnseen, LentDatabase } from './lent-database.js'
import { migrate, OPEN_PATIENCE_MS } from './migrate.js'
import { Namespace } from './namespace.js'
import { INBOX_FORMAT } from './schema.js'

const HOLDS_NOTHING = { commit(): void {}, release(): void {} }

/**
 * A claim holds the database's write lock until its handler has returned. Nothing waits for a promise
 * while it has that lock, so no other code on the connection can get inside the transaction.
 */
export class OpenSqliteStore<Database extends SqliteDatabase> implements OpenStore<Database> {
  readonly isSynchronous = true
  readonly keepsResults = true
  readonly keepsBytes = true
  readonly sharesTransactions = true
  settings: StoreSettings
  readonly #database: Database
  readonly #connection: Connection
  readonly #namespace: Namespace
  readonly #now: () => number
  readonly #ids: IdTable
  readonly #expiry: Expiry
  readonly #watch: DriverWatch
  /** How far the clock was set forward since the stored ids were last moved. */
  #clockStepMs = 0

  /** All in one transaction, so processes that start together take turns, and a kill changes nothing. */
  static async open<Database extends SqliteDatabase>(
    database: Database,
    name: string,
    mayChangeTables: boolean,
    context: StoreContext,
  ): Promise<OpenSqliteStore<Database>> {
    return Connection.of(database).write(() => {
      migrate(database, INBOX_FORMAT, mayChangeTables)
      return new OpenSqliteStore(database, name, context)
    }, OPEN_PATIENCE_MS)
  }

  private constructor(database: Database, name: string, { defaults, given, now }: StoreContext) {
    this.#database = database
    this.#connection = Connection.of(database)
    this.#connection.lockThrough(INBOX_FORMAT.versionTable)
    this.#now = now
    this.#namespace = new Namespace(database, name)
    this.#ids = new IdTable(database, this.#namespace)
    this.#expiry = new Expiry(database, this.#namespace)
    this.#watch = new DriverWatch(database)
    const earlier = { ...defaults, ...this.#namespace.storeSettings(given) }
    this.settings = { ...earlier, ...given }
    this.#namespace.startRetention(this.settings.retentionMs, earlier.retentionMs, now())
  }

  whenUnlocked<Value>(
    work: () => Value,
    signal: AbortSignal | undefined,
    ids: MessageId[],
  ): Value | Promise<Value> {
    const needsNoLock = (): boolean =>
      ids.length > 0 && !this.#answerUnlocked(ids).verdicts.includes('busy')
    return this.#connection.whenUnlocked(work, { signal, needsNoLock })
  }

  claim(ids: MessageId[]): Claim<Database> {
    const connection = this.#connection
    const nowMs = this.#now()
    if (!connection.tryBegin()) return this.#answerUnlocked(ids)
    if (this.#clockStepMs > 0) {
      // Committed apart, since the handler may roll back.
      connection.orRollBack(() => {
        this.#followClock(nowMs)
        connection.commit()
      })
      this.#clockStepMs = 0
      return this.claim(ids)
    }
    return connection.orRollBack(() => {
      const keys = ids.map(encodeId)
      const verdicts = this.#add(keys, nowMs, true)
      const first = verdicts.indexOf('claimed')
      if (first !== -1) return this.#hold(keys[first], verdicts, nowMs)
      const results = keys.length === 1 ? [this.#ids.findResult(keys[0])] : undefined
      connection.commit()
      return { verdicts, results, ...HOLDS_NOTHING }
    })
  }

  begin(): Claim<Database> {
    if (!this.#connection.tryBegin()) return { verdicts: ['busy'], ...HOLDS_NOTHING }
    return this.#hold(undefined, ['claimed'], 0)
  }

  async record(id: MessageId): Promise<void> {
    await this.#write((nowMs) => this.#add([encodeId(id)], nowMs, false))
  }

  has(id: MessageId): boolean | Promise<boolean> {
    const isLive = (nowMs: number): boolean =>
      this.#ids.liveUntil(encodeId(id), nowMs) !== undefined
    const nowMs = this.#now()
    return this.#clockStepMs > 0 ? this.#write(isLive) : this.#connection.read(() => isLive(nowMs))
  }

  forget(id: MessageId): boolean | Promise<boolean> {
    const key = encodeId(id)
    return this.#write((nowMs) => {
      const wasLive = this.#ids.liveUntil(key, nowMs) !== undefined
      this.#ids.remove(key)
      return wasLive
    })
  }

  /** Written later, since this can be called inside any transaction. */
  postpone(_untilMs: number, byMs: number): void {
    this.#clockStepMs += byMs
  }

  async reconfigure(changes: Partial<StoreSettings>): Promise<void> {
    if (Object.keys(changes).length === 0) return
    const { retentionMs } = changes
    await this.#write((nowMs) => {
      this.#namespace.storeSettings(changes)
      if (retentionMs === undefined) return
      this.#namespace.startRetention(retentionMs, this.settings.retentionMs, nowMs)
    })
    this.settings = { ...this.settings, ...changes }
  }

  async close(): Promise<void> {
    try {
      // The next process could not tell a step from time passing.
      this.#now()
      if (this.#clockStepMs > 0) await this.#write(() => {})
    } catch {
      // The database may be closed already.
    }
  }

  /** The holder of the lock may be handling any id that is not stored. A renewal needs the lock too. */
  #answerUnlocked(ids: MessageId[]): Claim<Database> {
    const read = (): Pick<Claim, 'verdicts' | 'results'> => {
      const nowMs = this.#now()
      const keys = ids.map(encodeId)
      const results = keys.length === 1 ? [this.#ids.findResult(keys[0])] : undefined
      const isLive = (key: Uint8Array): boolean => this.#ids.liveUntil(key, nowMs) !== undefined
      return { verdicts: keys.map((key) => (isLive(key) ? 'duplicate' : 'busy')), results }
    }
    const found = this.settings.expiry === 'first-seen' ? this.#connection.tryRead(read) : undefined
    return { verdicts: ids.map(() => 'busy'), ...found?.value, ...HOLDS_NOTHING }
  }

  /** Runs `work` in a transaction of its own, which also stores a step of the clock. */
  #write<Value>(work: (nowMs: number) => Value): Value | Promise<Value> {
    const connection = this.#connection
    return connection.whenUnlocked(() => {
      const value = connection.transact(() => {
        const nowMs = this.#now()
        if (this.#clockStepMs > 0) this.#followClock(nowMs)
        return work(nowMs)
      })
      this.#clockStepMs = 0
      return value
    })
  }

  /** Not by this process's last time: others may have stored ids since. */
  #followClock(nowMs: number): void {
    const stepMs = this.#clockStepMs
    this.#ids.postpone(nowMs - stepMs, stepMs, this.settings.retentionMs)
    this.#namespace.postpone(nowMs - stepMs, stepMs)
  }

  /** With `isForHandler`, the first new id is left unfinished, so that the handler cannot commit. */
  #add(keys: Uint8Array[], nowMs: number, isForHandler: boolean): Verdict[] {
    const { retentionMs, expiry } = this.settings
    this.#expiry.stepIfDue(nowMs, retentionMs)
    let isUnfinished = isForHandler
    return keys.map((key) => {
      const liveUntilMs = this.#ids.add(key, nowMs, retentionMs, isUnfinished)
      if (liveUntilMs === undefined) {
        isUnfinished = false
        this.#expiry.noteNewId()
        return 'claimed'
      }
      if (expiry === 'last-seen')
        this.#ids.renew(key, nowMs, Math.max(liveUntilMs, nowMs + retentionMs))
      return 'duplicate'
    })
  }

  /** A handler may have begun another transaction, which lacks the id. */
  #isHeld(key: Uint8Array | undefined, claimedAtMs: number): boolean {
    if (!isInTransaction(this.#database)) return false
    try {
      return key === undefined || this.#ids.liveUntil(key, claimedAtMs) !== undefined
    } catch {
      // The handler's own error says more.
      return true
    }
  }

  #hold(
    unfinishedKey: Uint8Array | undefined,
    verdicts: Verdict[],
    claimedAtMs: number,
  ): Claim<Database> {
    const connection = this.#connection
    let lent = new LentDatabase(this.#database, this.#watch)
    const handOn = (): Database | undefined => {
      if (!lent.canHandOn) return undefined
      lent.takeBack()
      lent = new LentDatabase(this.#database, this.#watch)
      return lent.view
    }
    const commit = (result?: KeptResult): void => {
      lent.takeBack()
      connection.orRollBack(() => {
        lent.requireIntact()
        if (unfinishedKey && !this.#ids.finish(unfinishedKey, result)) throw endedUnseen()
        try {
          connection.commit()
        } catch (error) {
          throw hasCode(error, 'SQLITE_CONSTRAINT') ? new CommitRefusedError(error) : error
        }
      })
    }
    const failureBehind = (cause: unknown): Error | undefined => {
      lent.takeBack()
      if (lent.isSeenToEnd || this.#isHeld(unfinishedKey, claimedAtMs)) return undefined
      return endedUnseen({ cause })
    }
    const release = (): void => {
      lent.takeBack()
      connection.rollBack()
    }
    return {
      verdicts,
      transaction: lent.view,
      handOn,
      commit,
      release,
      failureBehind,
      hasFailed: () => lent.hasFailed,
    }
  }
}

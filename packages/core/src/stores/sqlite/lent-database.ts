import { TransactionEndedError } from '../../inbox/store-errors.js'
import { endsTransaction } from '../sql/ends-transaction.js'
import { ENDED_BY_HANDLER, USED_TOO_LATE } from '../sql/transaction-errors.js'
import { firstColumn, isInTransaction, type SqliteDatabase } from './driver.js'
import { BEHIND, type DriverWatch, intercept, type Watcher } from './driver-watch.js'

/** The database itself, for a handler's view that is still good. Anything else comes back as it is. */
export function databaseBehind(transaction: object): object {
  return Object(transaction)[BEHIND]?.()[0] ?? transaction
}

/** The database as a handler sees it: statements work only inside the message's transaction. */
export class LentDatabase<Database extends SqliteDatabase> implements Watcher {
  readonly view: Database
  /** Whether a statement threw. */
  hasFailed = false
  readonly #database: Database
  readonly #watch: DriverWatch
  #isOver = false
  #isEnded = false

  constructor(database: Database, watch: DriverWatch) {
    this.#database = database
    this.#watch = watch
    this.view = intercept(database, (method, args) => {
      if (this.#isOver) throw new TransactionEndedError(USED_TOO_LATE)
      this.requireIntact()
      return method.apply(database, args)
    })
    watch.start(this)
  }

  /** Whether it is in use, and has left the transaction as it found it, but for rows. */
  get canHandOn(): boolean {
    if (this.#isOver || this.#isEnded) return false
    // Thrown, since a group that merely cannot share is run again with no word.
    this.requireIntact()
    // The one setting that ends with a transaction. The others outlive a lone message too.
    return !firstColumn(this.#database, 'PRAGMA defer_foreign_keys').some(Number)
  }

  /** Whether the watch saw the transaction end, so that nothing has been committed since. */
  get isSeenToEnd(): boolean {
    return this.#isEnded
  }

  beforeCall(text: string | undefined): void {
    this.requireIntact()
    // Not sent, since the rest of the text would run outside any transaction.
    if (text === undefined || !endsTransaction(text, 'sqlite')) return
    this.#isEnded = true
    throw new TransactionEndedError(ENDED_BY_HANDLER)
  }

  noteFailure(): void {
    this.hasFailed = true
  }

  noteRollback(): void {
    this.#isEnded = true
  }

  requireIntact(): void {
    if (this.#isEnded) throw new TransactionEndedError(ENDED_BY_HANDLER)
    if (!isInTransaction(this.#database)) throw endedUnseen()
  }

  takeBack(): void {
    if (!this.#isOver) this.#watch.stop()
    this.#isOver = true
  }
}

/** A method that was bound before the handler passes no watch, and SQLite has no way to refuse it. */
export function endedUnseen(options?: ErrorOptions): Error {
  return new TransactionEndedError(
    `${ENDED_BY_HANDLER}. What it wrote afterwards through a bound method may be committed without the id, and a retry would repeat that`,
    options,
  )
}

import { TransactionEndedError } from '../../inbox/store-errors.js'
import { endsTransaction } from '../sql/ends-transaction.js'
import { ENDED_BY_HANDLER, USED_TOO_LATE } from '../sql/transaction-errors.js'
import { firstColumn, isInTransaction, type SqliteDatabase } from './driver.js'

const BEHIND = Symbol('the database behind a view')

/** Whom each database was lent to last. A statement may come from an earlier handler. */
const borrowers = new WeakMap<object, { hasFailed: boolean }>()

/** The database itself, for a handler's view that is still good. Anything else comes back as it is. */
export function databaseBehind(transaction: object): object {
  return Object(transaction)[BEHIND]?.()[0] ?? transaction
}

/** The database as a handler sees it: its methods work only inside the message's transaction. */
export class LentDatabase<Database extends SqliteDatabase> {
  readonly view: Database
  /** Whether a statement threw. */
  hasFailed = false
  readonly #database: Database
  #isOver = false
  #triedToEnd = false

  constructor(database: Database) {
    this.#database = database
    borrowers.set(database, this)
    this.view = intercept(database, (name, args, call) => {
      if (this.#isOver) throw new TransactionEndedError(USED_TOO_LATE)
      // Not sent, since the rest of the text would run outside any transaction.
      if (name === 'exec' && endsTransaction(`${args[0]}`, 'sqlite')) this.#triedToEnd = true
      this.requireIntact()
      const value = this.#watch(call)
      return name === 'prepare' ? this.#lendStatement(value as object) : value
    })
  }

  /** Whether it is in use, and has left the transaction as it found it, but for rows. */
  get canHandOn(): boolean {
    if (this.#isOver || !this.#isIntact) return false
    // The one setting that ends with a transaction. The others outlive a lone message too.
    return !firstColumn(this.#database, 'PRAGMA defer_foreign_keys').some(Number)
  }

  requireIntact(): void {
    if (!this.#isIntact) throw new TransactionEndedError(ENDED_BY_HANDLER)
  }

  takeBack(): void {
    this.#isOver = true
  }

  get #isIntact(): boolean {
    return !this.#triedToEnd && isInTransaction(this.#database)
  }

  /** It outlives the message as a plain statement, since handlers keep theirs for the next. */
  #lendStatement(statement: object): object {
    return intercept(statement, (_name, _args, call) => {
      if (!this.#isOver) this.requireIntact()
      return this.#watch(call)
    })
  }

  #watch(call: () => unknown): unknown {
    try {
      return call()
    } catch (error) {
      const borrower = borrowers.get(this.#database) ?? this
      borrower.hasFailed = true
      throw error
    }
  }
}

function intercept<Target extends object>(
  target: Target,
  around: (name: string | symbol, args: unknown[], call: () => unknown) => unknown,
): Target {
  return new Proxy(target, {
    get(_, name, view) {
      // In a list, since the bare target would be given as the view.
      const member: unknown = name === BEHIND ? () => [target] : Reflect.get(target, name)
      if (typeof member !== 'function' || name === 'constructor') return member
      return (...args: unknown[]) => {
        // Native methods refuse a proxy for `this`.
        const value = around(name, args, () => member.apply(target, args))
        return value === target ? view : value
      }
    },
  })
}

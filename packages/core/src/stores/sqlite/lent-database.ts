import {
  ENDED_BY_HANDLER,
  TransactionEndedError,
  USED_TOO_LATE,
} from '../sql/transaction-errors.js'
import { isInTransaction, type SqliteDatabase } from './connection.js'

/** The database as a handler sees it: its methods work only inside the message's transaction. */
export class LentDatabase<Database extends SqliteDatabase> {
  readonly view: Database
  #isOver = false

  constructor(database: Database) {
    this.view = new Proxy(database, {
      get: (_, name) => {
        const member = Reflect.get(database, name)
        if (typeof member !== 'function' || name === 'constructor') return member
        return (...args: unknown[]) => {
          if (this.#isOver) throw new TransactionEndedError(USED_TOO_LATE)
          if (!isInTransaction(database)) throw new TransactionEndedError(ENDED_BY_HANDLER)
          // Native methods refuse a proxy for `this`.
          return member.apply(database, args)
        }
      },
    })
  }

  takeBack(): void {
    this.#isOver = true
  }
}

// Neither driver tells of a failed statement or an ended transaction, and a handler may run statements
// that were prepared long before it. So while it runs, which is synchronously, the methods of the
// driver's classes pass through a watcher. No other code can see that, and afterwards they are put back.
// A method that was bound earlier passes no watcher, so its failure is heard as the driver makes the error.
import { isInTransaction, type SqliteDatabase } from './driver.js'
import { ErrorTap } from './error-tap.js'

type Method = (this: unknown, ...args: unknown[]) => unknown

export const BEHIND = Symbol('the object behind a view')

export interface Watcher {
  /** May throw, to refuse the call. `text` is what the watched database was given to `exec`. */
  beforeCall(text: string | undefined): void
  noteFailure(): void
  /** A call has ended the transaction. The one that is open now must not be committed. */
  noteRollback(): void
}

interface Slot {
  owner: Record<string, Method>
  name: string
  original: Method
  watched: Method
}

export class DriverWatch {
  readonly #database: SqliteDatabase
  readonly #slots: Slot[]
  readonly #errors: ErrorTap
  readonly #begin: () => unknown
  #watcher: Watcher | undefined

  constructor(database: SqliteDatabase) {
    this.#database = database
    this.#errors = new ErrorTap(database, () => this.#onDriverError())
    this.#begin = database.exec.bind(database, 'BEGIN')
    const statement = database.prepare('SELECT 1')
    this.#slots = [
      ...['exec', 'prepare'].map((name) => this.#slotOf(database, name)),
      ...['run', 'get', 'all', 'iterate'].map((name) => this.#slotOf(statement, name)),
    ]
  }

  start(watcher: Watcher): void {
    this.#watcher = watcher
    this.#errors.start()
    for (const slot of this.#slots) {
      slot.original = slot.owner[slot.name]
      slot.owner[slot.name] = slot.watched
    }
  }

  stop(): void {
    this.#watcher = undefined
    for (const { owner, name, original } of this.#slots) owner[name] = original
    this.#errors.stop()
  }

  #onDriverError(): void {
    this.#watcher?.noteFailure()
    this.#stayInTransaction()
  }

  #stayInTransaction(): void {
    // A method that was bound during a handler passes through here for good.
    if (!this.#watcher || isInTransaction(this.#database)) return
    this.#watcher.noteRollback()
    try {
      // A bound method cannot be refused, and outside a transaction it would commit what it writes.
      this.#begin()
    } catch {
      // The database is closed, and takes no write.
    }
  }

  #slotOf(instance: object, name: string): Slot {
    let owner = instance as Slot['owner']
    while (!Object.hasOwn(owner, name)) owner = Object.getPrototypeOf(owner)
    const watch = this
    const isStatement = instance !== this.#database
    const slot: Slot = {
      owner,
      name,
      original: owner[name],
      watched(...args) {
        const isText = name === 'exec' && this === watch.#database
        watch.#watcher?.beforeCall(isText ? `${args[0]}` : undefined)
        const value = watch.#call(slot.original, this, args)
        // Only a statement's text is unseen, so only that can have been a ROLLBACK.
        if (isStatement) watch.#stayInTransaction()
        return name === 'iterate' ? watch.#watchRows(value as object) : value
      },
    }
    return slot
  }

  #watchRows(rows: object): object {
    return intercept(rows, (method, args) => this.#call(method, rows, args))
  }

  #call(method: Method, target: unknown, args: unknown[]): unknown {
    try {
      return method.apply(target, args)
    } catch (error) {
      this.#watcher?.noteFailure()
      throw error
    }
  }
}

/** `around` must call each method on `target` itself, since native ones refuse a proxy for `this`. */
export function intercept<Target extends object>(
  target: Target,
  around: (method: Method, args: unknown[]) => unknown,
): Target {
  return new Proxy(target, {
    get(_, name, view) {
      // In a list, since the bare target would be given as the view.
      const member: unknown = name === BEHIND ? () => [target] : Reflect.get(target, name)
      if (typeof member !== 'function' || name === 'constructor') return member
      return (...args: unknown[]) => {
        const value = around(member as Method, args)
        return value === target ? view : value
      }
    },
  })
}

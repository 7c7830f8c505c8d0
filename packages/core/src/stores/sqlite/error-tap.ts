import type { SqliteDatabase } from './driver.js'

/**
 * Hears each error of SQLite's before it is thrown. A driver assigns the result code to its new error,
 * which calls a setter on the error's prototype.
 */
export class ErrorTap {
  readonly #prototype: object
  readonly #field: string
  readonly #tap: PropertyDescriptor
  /** That of another connection, in whose handler this one's runs. */
  #outer: PropertyDescriptor | undefined

  constructor(database: SqliteDatabase, onError: () => void) {
    const sample = sampleError(database)
    // Those of `node:sqlite` are plain errors, and any other error may get a `code` too.
    const field = 'errstr' in sample ? 'errstr' : 'code'
    const hear = (error: object, value: unknown): void => {
      this.#outer?.set?.call(error, value)
      const own = { value, writable: true, enumerable: true, configurable: true }
      Object.defineProperty(error, field, own)
      onError()
    }
    this.#prototype = Object.getPrototypeOf(sample)
    this.#field = field
    this.#tap = {
      configurable: true,
      set(this: object, value) {
        hear(this, value)
      },
    }
  }

  start(): void {
    this.#outer = Object.getOwnPropertyDescriptor(this.#prototype, this.#field)
    Reflect.defineProperty(this.#prototype, this.#field, this.#tap)
  }

  stop(): void {
    if (this.#outer) Reflect.defineProperty(this.#prototype, this.#field, this.#outer)
    else Reflect.deleteProperty(this.#prototype, this.#field)
  }
}

function sampleError(database: SqliteDatabase): object {
  try {
    database.prepare('not SQL')
  } catch (error) {
    return error as object
  }
  throw new TypeError('database must be a connection of better-sqlite3 or node:sqlite')
}

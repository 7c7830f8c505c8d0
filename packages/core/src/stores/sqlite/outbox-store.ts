import type {
  ExchangeReply,
  ExchangeRequest,
  NewMessage,
  OpenOutboxStore,
  OutboxStats,
  Page,
  Retried,
  StoredMessage,
} from '../../outbox/outbox-store.js'
import { Connection } from './connection.js'
import { failure, isInTransaction, type SqliteDatabase } from './driver.js'
import { databaseBehind } from './lent-database.js'
import { migrate, OPEN_PATIENCE_MS } from './migrate.js'
import { OutboxLeases } from './outbox-leases.js'
import { OUTBOX_FORMAT } from './outbox-schema.js'
import { OutboxTable } from './outbox-table.js'

/** Times are by `Date.now()`, which all the processes of a file share. */
export class SqliteOutboxStore implements OpenOutboxStore {
  readonly #connection: Connection
  /** As a literal of SQL. */
  readonly #namespace: string
  readonly #messages: OutboxTable
  readonly #leases: OutboxLeases
  /** A transaction may be on another connection to the same file. */
  readonly #tables = new WeakMap<SqliteDatabase, OutboxTable>()

  static async open(
    database: SqliteDatabase,
    name: string,
    mayChangeTables: boolean,
  ): Promise<SqliteOutboxStore> {
    return Connection.of(database).write(() => {
      migrate(database, OUTBOX_FORMAT, mayChangeTables)
      return new SqliteOutboxStore(database, name)
    }, OPEN_PATIENCE_MS)
  }

  private constructor(database: SqliteDatabase, name: string) {
    this.#connection = Connection.of(database)
    this.#connection.lockThrough(OUTBOX_FORMAT.versionTable)
    this.#namespace = `'${name.replaceAll("'", "''")}'`
    this.#messages = this.#tableOn(database)
    this.#leases = new OutboxLeases(database, this.#namespace, this.#messages)
  }

  add(messages: NewMessage[], transaction: object | undefined): void | Promise<void> {
    if (transaction === undefined) return this.#write((now) => this.#messages.add(messages, now))
    const database = databaseBehind(transaction)
    if (!('prepare' in database) || !isInTransaction(database as SqliteDatabase)) {
      throw new TypeError(
        'On SQLite, transaction must be a handler’s, or the database while you have one open on it',
      )
    }
    try {
      this.#addWithin(database as SqliteDatabase, messages)
    } catch (error) {
      throw failure(error)
    }
  }

  async exchange(request: ExchangeRequest): Promise<ExchangeReply> {
    const idle = await this.#read((now) => this.#leases.idleReply(request, now))
    return idle ?? this.#write((now) => this.#leases.exchange(request, now))
  }

  remove(ids: string[]): string[] | Promise<string[]> {
    return this.#write(() => ids.filter((id) => this.#messages.remove(id)))
  }

  retry(id: string): Retried | Promise<Retried> {
    return this.#write((now) => this.#messages.retry(id, now))
  }

  hasDeadLetter(id: string, to: string | undefined): boolean | Promise<boolean> {
    return this.#read(() => this.#messages.hasDeadLetter(id, to))
  }

  sendNow(to: string): number | Promise<number> {
    return this.#write((now) => this.#messages.sendNow(to, now))
  }

  list(page: Page): StoredMessage[] | Promise<StoredMessage[]> {
    return this.#read(() => this.#messages.list(page))
  }

  stats(): OutboxStats | Promise<OutboxStats> {
    return this.#read((now) => this.#messages.stats(now))
  }

  /** The caller may catch a failure and commit, so several messages need a savepoint. */
  #addWithin(database: SqliteDatabase, messages: NewMessage[]): void {
    const table = this.#tableOn(database)
    if (messages.length > 1) database.exec('SAVEPOINT softstate_add')
    try {
      table.add(messages, Date.now())
    } catch (error) {
      // Some errors have rolled back the whole transaction.
      if (messages.length > 1 && isInTransaction(database)) {
        database.exec('ROLLBACK TO softstate_add; RELEASE softstate_add')
      }
      throw error
    }
    if (messages.length > 1) database.exec('RELEASE softstate_add')
  }

  #tableOn(database: SqliteDatabase): OutboxTable {
    const table = this.#tables.get(database) ?? new OutboxTable(database, this.#namespace)
    this.#tables.set(database, table)
    return table
  }

  #write<Value>(work: (nowMs: number) => Value): Value | Promise<Value> {
    const connection = this.#connection
    return connection.betweenTransactions(() => connection.write(() => work(Date.now())))
  }

  #read<Value>(work: (nowMs: number) => Value): Value | Promise<Value> {
    const connection = this.#connection
    return connection.betweenTransactions(() => connection.read(() => work(Date.now())))
  }
}

import { StoreFailedError } from '../../inbox/store-errors.js'
import type { Watchdog } from './watchdog.js'

/** What the store calls on a client of `pg`. */
export interface PostgresClient {
  query(text: string, values?: unknown[]): Promise<unknown>
  release(destroy?: boolean): void
  on(event: 'error', listener: (error: Error) => void): unknown
  off(event: 'error', listener: (error: Error) => void): unknown
  getTransactionStatus?(): string | null
}

/** What the store needs of a `Pool` of `pg`. */
export interface PostgresPool<Client extends PostgresClient = PostgresClient> {
  readonly totalCount: number
  readonly idleCount?: number
  readonly waitingCount?: number
  readonly options?: { max?: number }
  on?(event: 'acquire', listener: () => void): unknown
  connect(): Promise<Client>
  /** Never called. TypeScript pairs overloads from the last, and infers `Client` only with it. */
  connect(callback: never): void
}

export interface Reply<Row = unknown> {
  rows: Row[]
  rowCount: number
  command: string
}

/** By an operator, a shutdown, a crash or a timeout. The severity would say so too, but is translated. */
const SESSION_ENDED = /^(57P0|25P0[34])/

/** The SQLSTATE of an error that the server sent, looking through those that wrap it. */
export function sqlState(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined
  if ('severity' in error && 'code' in error) return `${error.code}`
  // Prisma has it here.
  return Object(error).meta?.driverAdapterError?.cause?.originalCode ?? sqlState(error.cause)
}

export function connectionLost(cause: unknown): Error {
  return new StoreFailedError('The connection to PostgreSQL was lost', cause)
}

/** A client, from when the pool gives it until it goes back. */
export class Connection<Client extends PostgresClient = PostgresClient> {
  readonly client: Client
  readonly borrowedAtMs = performance.now()
  /** Of its present user. It makes its signal only when asked. */
  lost = new AbortController()
  /** A handler's queries that have not ended, or whose end cannot be seen. */
  runningQueries = 0
  /** While a handler has it: ends that handler's transaction, and gives the connection up. */
  evict: ((reason: Error) => void) | undefined
  /** The checks for a gridlock since that handler's last query. */
  idleChecks = 0
  readonly #watchdog: Watchdog
  readonly #onEnd: (isReusable: boolean) => void
  readonly #onError = (error: Error): void => this.lost.abort(connectionLost(error))

  constructor(client: Client, watchdog: Watchdog, onEnd: (isReusable: boolean) => void) {
    this.client = client
    this.#watchdog = watchdog
    this.#onEnd = onEnd
    // The pool does not listen to a borrowed client, whose error would end the process.
    client.on('error', this.#onError)
  }

  /** Several statements go in one round trip, take no `values`, and give the last one's reply. */
  async run<Row>(text: string, values?: unknown[]): Promise<Reply<Row>> {
    return (await this.runAll(text, values)).at(-1) as Reply<Row>
  }

  /** Gives each statement's reply. */
  async runAll(text: string, values?: unknown[], watchdog = this.#watchdog): Promise<Reply[]> {
    try {
      const reply = await watchdog.watch(this.client.query(text, values))
      return Array.isArray(reply) ? reply : [reply as Reply]
    } catch (error) {
      throw new StoreFailedError('PostgreSQL failed', error)
    }
  }

  /** For a query's error. A server that ends the session says so before the socket closes. */
  noteFailure(error: Error): void {
    if (SESSION_ENDED.test(sqlState(error) ?? '')) this.#onError(error)
  }

  giveBack(): void {
    this.#end(true)
  }

  /** The server rolls back when the socket closes. */
  destroy(): void {
    this.#end(false)
    // `pg` would first wait for a pipeline's queries, and for a goodbye that may never come.
    Object(this.client).connection?.stream?.destroy()
  }

  /** Leaves the transaction that `error` came from, and gives the client back if it is sound. */
  async abandon(error: unknown): Promise<void> {
    if (sqlState(error) === undefined) return this.destroy()
    await this.run('ROLLBACK').then(
      () => this.giveBack(),
      () => this.destroy(),
    )
  }

  #end(isReusable: boolean): void {
    this.client.off('error', this.#onError)
    this.client.release(!isReusable)
    this.#onEnd(isReusable)
  }
}

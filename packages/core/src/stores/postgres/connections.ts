import { StoreFailedError } from '../../inbox/store-errors.js'
import { Watchdog } from './watchdog.js'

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
  connect(): Promise<Client>
  /** Never called. TypeScript pairs overloads from the last, and infers `Client` only with it. */
  connect(callback: never): void
}

export interface Reply<Row> {
  rows: Row[]
  rowCount: number
  command: string
}

/** The SQLSTATE of an error that the server sent, looking through those that wrap it. */
export function sqlState(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined
  return 'severity' in error && 'code' in error ? `${error.code}` : sqlState(error.cause)
}

/** Borrows from the user's pool, and waits only so long for a server that does not answer. */
export class Connections<Client extends PostgresClient = PostgresClient> {
  readonly timeoutMs: number
  readonly #pool: PostgresPool<Client>
  readonly #watchdog: Watchdog
  #borrowed = 0
  #returnedAtMs = 0
  readonly #onEnd = (isReusable: boolean): void => {
    if (isReusable) this.#returnedAtMs = performance.now()
    this.#borrowed--
  }
  /** Queueing behind this store's own handlers is no sign of a server that is down. */
  readonly #isQueueing = (): boolean =>
    this.#borrowed > 0 || performance.now() - this.#returnedAtMs < this.timeoutMs

  constructor(pool: PostgresPool<Client>, timeoutMs: number) {
    this.#pool = pool
    this.timeoutMs = timeoutMs
    this.#watchdog = new Watchdog(timeoutMs)
  }

  async borrow(): Promise<Connection<Client>> {
    const connecting = this.#pool.connect()
    try {
      const client = await this.#watchdog.watch(connecting, this.#isQueueing)
      this.#borrowed++
      return new Connection(client, this.#watchdog, this.#onEnd)
    } catch (error) {
      connecting.then(
        (late) => late.release(),
        () => {},
      )
      throw new StoreFailedError('PostgreSQL gave no connection', error)
    }
  }

  /** If `work` fails its connection is closed, which rolls back what it began. */
  async use<Result>(work: (connection: Connection<Client>) => Promise<Result>): Promise<Result> {
    const connection = await this.borrow()
    try {
      const result = await work(connection)
      connection.giveBack()
      return result
    } catch (error) {
      connection.destroy()
      throw error
    }
  }
}

export class Connection<Client extends PostgresClient = PostgresClient> {
  readonly client: Client
  readonly #watchdog: Watchdog
  readonly #onEnd: (isReusable: boolean) => void
  /** It makes its signal only when asked. */
  readonly lost = new AbortController()
  readonly #onError = (error: Error): void =>
    this.lost.abort(new StoreFailedError('The connection to PostgreSQL was lost', error))

  constructor(client: Client, watchdog: Watchdog, onEnd: (isReusable: boolean) => void) {
    this.client = client
    this.#watchdog = watchdog
    this.#onEnd = onEnd
    // The pool does not listen to a borrowed client, whose error would end the process.
    client.on('error', this.#onError)
  }

  /** Several statements go in one round trip, take no `values`, and give the last one's reply. */
  async run<Row>(text: string, values?: unknown[]): Promise<Reply<Row>> {
    try {
      const reply = await this.#watchdog.watch(this.client.query(text, values))
      return Array.isArray(reply) ? reply.at(-1) : (reply as Reply<Row>)
    } catch (error) {
      throw new StoreFailedError('PostgreSQL failed', error)
    }
  }

  giveBack(): void {
    this.#end(true)
  }

  destroy(): void {
    this.#end(false)
  }

  #end(isReusable: boolean): void {
    this.client.off('error', this.#onError)
    this.#onEnd(isReusable)
    this.client.release(!isReusable)
  }
}

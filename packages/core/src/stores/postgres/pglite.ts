// A PGlite, which is PostgreSQL inside the process, as a pool of one client of `pg`.
import type { PostgresClient, PostgresPool } from './connection.js'

/** What the store calls on a `PGlite`. */
export interface Pglite {
  readonly waitReady: Promise<void>
  transaction(work: (session: Session) => Promise<void>): Promise<unknown>
}

interface Session {
  query(text: string, values?: unknown[], options?: object): Promise<Result>
  exec(text: string, options?: object): Promise<Result[]>
  rollback(): Promise<void>
}

interface Result {
  rows: unknown[]
  command?: string
  rowCount?: number
}

interface Query {
  text: string
  values?: unknown[]
  rowMode?: 'array'
}

/** A handler's `transaction` on PGlite. Its `query` takes and gives what that of `pg` does. */
export interface PgliteClient extends PostgresClient {
  query<Row = Record<string, unknown>>(
    query: string | Query,
    values?: unknown[],
  ): Promise<{ rows: Row[]; rowCount: number | null; command: string }>
}

const BYTEA = 17
const BIGINT = 20
/** So that a handler which passes its tests here gets the same values from a server. */
const PARSERS_OF_PG = {
  [BYTEA]: (text: string) => Buffer.from(text.slice('\\x'.length), 'hex'),
  [BIGINT]: (text: string) => text,
}

export function isPglite(database: unknown): database is Pglite {
  return 'waitReady' in Object(database) && typeof Object(database).transaction === 'function'
}

/**
 * A PGlite has one session, and only `transaction` keeps other code's queries out of it. So a client
 * lasts as long as one such call, whose own transaction it ends at once.
 */
export function pglitePool(database: Pglite): PostgresPool<PgliteClient> {
  const connect = (): Promise<PgliteClient> =>
    new Promise((resolve, reject) => {
      const lend = async (session: Session): Promise<void> => {
        const [{ command }] = await session.exec('COMMIT')
        if (command === undefined) throw new Error('this PGlite is too old: use 0.6.4 or later')
        await new Promise<void>((release) => resolve(clientOf(session, release)))
        await session.rollback()
      }
      database.transaction(lend).catch(reject)
    })
  return { totalCount: 1, options: { max: 1 }, connect }
}

function clientOf(session: Session, release: () => void): PgliteClient {
  async function send({ text, values, rowMode }: Query): Promise<unknown> {
    const options = { rowMode, parsers: PARSERS_OF_PG }
    const results = values?.length
      ? [await session.query(text, values, options)]
      : await session.exec(text, options)
    const replies = results.map((result) => ({ rowCount: null, ...result }))
    return replies.length === 1 ? replies[0] : replies
  }
  function query(...args: unknown[]): Promise<unknown> {
    const [given, values] = args
    const config = typeof given === 'string' ? { text: given } : Object(given)
    if (config.submit || config.callback || typeof args.at(-1) === 'function') {
      throw new TypeError('On PGlite, query gives a promise, and takes no callback or cursor')
    }
    return send({ ...config, values: values ?? config.values })
  }
  return { query: query as PgliteClient['query'], release, on() {}, off() {} }
}

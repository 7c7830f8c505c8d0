import { requireQuery } from '../../common/options.js'
import type { CallerTransaction } from '../../inbox/seen-store.js'
import {
  DEAD_LETTER_DELAY_MS,
  type ExchangeReply,
  type ExchangeRequest,
  MOST_READ_BYTES,
  type NewMessage,
  type OpenOutboxStore,
  type OutboxStats,
  type Page,
  type Retried,
  type StoredMessage,
} from '../../outbox/outbox-store.js'
import { namespaceNumber } from '../sql/namespace-number.js'
import { type Connection, type PostgresClient, type Reply, sqlState } from './connection.js'
import type { Connections } from './connections.js'
import { ensureFormat, type Placement } from './migrations.js'
import { OUTBOX_FORMAT, PACKED_MESSAGE } from './outbox-format.js'
import { addArguments, arrayOf, failureArguments, hexName, readMessages } from './outbox-values.js'

const IS_LETTER = `(is_dead AND due_at > added_at + interval '${DEAD_LETTER_DELAY_MS / 2000 / 3600} hours')`
/** Each statement must see what was committed before the lock was had. */
const BEGIN = 'BEGIN ISOLATION LEVEL READ COMMITTED'
const NO_TRANSACTION = '25P01'
/** Searches from the start take about a tenth of the time, within these pauses. */
const SWEEP_PAUSE = { perMs: 10, leastMs: 40, mostMs: 2000 }
const START: Bookmarks = { arrival: 0, due: '-infinity', seq: 0 }

/** How far the indexes of arrivals and of due messages have been read. */
interface Bookmarks {
  arrival: number
  due: string
  seq: number
}

type Answer = Pick<ExchangeReply, 'lost' | 'hasMore'> & {
  [Name in keyof Bookmarks]: Bookmarks[Name] | null
}

export class PostgresOutboxStore<Client extends PostgresClient> implements OpenOutboxStore {
  readonly #connections: Connections<Client>
  /** Quoted. */
  readonly #schema: string
  readonly #table: string
  readonly #namespace: number
  readonly #beginLocked: string
  #requests = 0
  /**
   * An index keeps the entries of removed rows until a vacuum, so most searches go on from where the
   * last one ended. Those from the start find what was committed late, or handed back.
   */
  #bookmarks = START
  #sweepAtMs = 0

  private constructor(connections: Connections<Client>, schema: string, namespace: number) {
    this.#connections = connections
    this.#schema = schema
    this.#table = `${schema}.softstate_outbox`
    this.#namespace = namespace
    // Advisory locks belong to the whole database, and another schema may have the same namespace.
    const lock = `${namespaceNumber(this.#table)}, ${namespace}`
    this.#beginLocked = `${BEGIN}; SELECT pg_advisory_xact_lock(${lock})`
  }

  static open<Client extends PostgresClient>(
    connections: Connections<Client>,
    name: string,
    placement: Placement,
  ): Promise<PostgresOutboxStore<Client>> {
    return connections.use(async (connection) => {
      await connection.run(BEGIN)
      const schema = await ensureFormat(connection, OUTBOX_FORMAT, placement)
      const namespace = await numberOf(connection, schema, name)
      await connection.run('COMMIT')
      return new PostgresOutboxStore(connections, schema, namespace)
    })
  }

  add(messages: NewMessage[], transaction: object | undefined): Promise<void> {
    if (transaction !== undefined) requireQuery(transaction)
    const statement = `SELECT ${this.#schema}.softstate_outbox_add(${this.#namespace}, ${addArguments(messages)})`
    if (transaction !== undefined) return this.#join(transaction as CallerTransaction, statement)
    return this.#commit(BEGIN, statement).then(() => {})
  }

  async exchange(request: ExchangeRequest): Promise<ExchangeReply> {
    const { sender, leaseMs, done, failed, keep, limit } = request
    const number = ++this.#requests
    const startMs = performance.now()
    const isSweep = limit > 0 && startMs >= this.#sweepAtMs
    const from = isSweep ? START : this.#bookmarks
    const replies = await this.#run(`${this.#beginLocked};
      SELECT ${this.#schema}.softstate_outbox_exchange(${this.#namespace}, '${sender}', ${number},
        ${leaseMs}, '{${done}}', '{${keep}}', ${failureArguments(failed)}, ${limit}, ${MOST_READ_BYTES},
        ${from.arrival}, '${from.due}', ${from.seq}) AS text;
      COMMIT AND CHAIN;
      SELECT ${this.#schema}.softstate_outbox_taken('${sender}', ${number}) AS text; COMMIT`)
    const { lost, hasMore, arrival, due, seq }: Answer = JSON.parse(textOf(replies.at(-4)) ?? '')
    const before = this.#bookmarks
    this.#bookmarks = {
      arrival: arrival ?? before.arrival,
      due: due ?? before.due,
      seq: seq ?? before.seq,
    }
    if (isSweep) {
      const { perMs, leastMs, mostMs } = SWEEP_PAUSE
      const pauseMs = perMs * (performance.now() - startMs)
      this.#sweepAtMs = startMs + Math.min(mostMs, Math.max(leastMs, pauseMs))
    }
    const kept = new Set(lost.length > 0 ? keep : [])
    const taken = readMessages(textOf(replies.at(-2))).sort((a, b) => a.seq - b.seq)
    return { taken, lost: lost.filter((each) => kept.has(each)), hasMore }
  }

  async remove(ids: string[]): Promise<string[]> {
    const reply = await this.#commit(
      this.#beginLocked,
      `SELECT ${this.#schema}.softstate_outbox_remove(${this.#namespace}, ${arrayOf(ids.map(hexName))}) AS text`,
    )
    return ids.filter((_, index) => textOf(reply)?.[index] === '1')
  }

  async retry(id: string): Promise<Retried> {
    const isIt = `namespace = ${this.#namespace} AND id = decode('${hexName(id)}', 'hex')`
    const reply = await this.#commit(
      this.#beginLocked,
      `UPDATE ${this.#table} SET is_dead = false, attempts = CASE WHEN is_dead THEN 0 ELSE attempts END,
        due_at = CASE WHEN is_dead THEN clock_timestamp() ELSE least(due_at, clock_timestamp()) END
      WHERE ${isIt} AND NOT ${IS_LETTER};
      SELECT ${IS_LETTER}::text AS text FROM ${this.#table} WHERE ${isIt}`,
    )
    return textOf(reply) === 'true' ? 'dead-letter' : reply.rowCount > 0
  }

  async hasDeadLetter(id: string, to: string | undefined): Promise<boolean> {
    const isTo = to === undefined ? 'IS NULL' : `= decode('${hexName(to)}', 'hex')`
    const { rowCount } = await this.#commit(
      BEGIN,
      `SELECT 1 ${this.#fromStored} AND id = decode('${hexName(id)}', 'hex')
        AND ${IS_LETTER} AND recipient ${isTo}`,
    )
    return rowCount > 0
  }

  async sendNow(to: string): Promise<number> {
    const { rowCount } = await this.#commit(
      this.#beginLocked,
      `UPDATE ${this.#table} SET due_at = clock_timestamp()
      WHERE namespace = ${this.#namespace} AND recipient = decode('${hexName(to)}', 'hex')
        AND NOT is_dead AND due_at > clock_timestamp()`,
    )
    return rowCount
  }

  async list({ state, afterSeq, limit }: Page): Promise<StoredMessage[]> {
    const reply = await this.#commit(
      BEGIN,
      `SELECT encode(string_agg(${PACKED_MESSAGE}, '' ORDER BY seq), 'hex') AS text FROM (
        SELECT *, sum(octet_length(body)) OVER (ORDER BY seq) AS bytes FROM (
          SELECT * ${this.#fromStored} AND is_dead = ${state === 'dead'} AND seq > ${afterSeq}
          ORDER BY seq LIMIT ${limit}
        ) AS page
      ) AS counted WHERE bytes - octet_length(body) < ${MOST_READ_BYTES}`,
    )
    return readMessages(textOf(reply))
  }

  async stats(): Promise<OutboxStats> {
    const reply = await this.#commit(
      BEGIN,
      `SELECT json_build_object(
        'pending', count(*) FILTER (WHERE NOT is_dead), 'dead', count(*) FILTER (WHERE is_dead),
        'oldestAgeMs', greatest(0, round(1000 * extract(
          epoch FROM clock_timestamp() - min(added_at) FILTER (WHERE NOT is_dead))))
      )::text AS text ${this.#fromStored}`,
    )
    return JSON.parse(textOf(reply) ?? '')
  }

  get #fromStored(): string {
    return `FROM ${this.#table} WHERE namespace = ${this.#namespace} AND id IS NOT NULL`
  }

  /** Errors are the driver's own, as from the caller's other statements, so that its retries work. */
  async #join(transaction: CallerTransaction, statement: string): Promise<void> {
    if (Object(transaction).getTransactionStatus?.() !== 'T') {
      try {
        // It is the lock that the insert takes anyway, and is refused outside a transaction.
        await transaction.query(`LOCK ${this.#table} IN ROW EXCLUSIVE MODE`)
      } catch (error) {
        if (sqlState(error) !== NO_TRANSACTION) throw error
        throw new TypeError(
          'transaction must be one that has begun, and not a pool or an idle client',
        )
      }
    }
    await transaction.query(statement)
  }

  async #commit(begin: string, statement: string): Promise<Reply> {
    return (await this.#run(`${begin}; ${statement}; COMMIT`)).at(-2) as Reply
  }

  #run(statements: string): Promise<Reply[]> {
    return this.#connections.use((connection) => connection.runAll(statements))
  }
}

/** Answers are text, since users may have given the driver parsers of their own for other types. */
function textOf(reply: Reply | undefined): string | null {
  return Object(reply?.rows[0]).text
}

/** `ensureFormat` holds a lock, so no other `open` is between the two statements. */
async function numberOf(connection: Connection, schema: string, name: string): Promise<number> {
  const table = `${schema}.softstate_outbox_namespaces`
  for (let attempt = 0; ; attempt++) {
    const found = await connection.run(
      `SELECT number::text AS text FROM ${table} WHERE name = $1`,
      [name],
    )
    if (found.rows.length > 0) return Number(textOf(found))
    const values = [namespaceNumber(name, attempt), name]
    await connection.run(`INSERT INTO ${table} VALUES ($1, $2) ON CONFLICT DO NOTHING`, values)
  }
}

import type { StoreContext, StoreSettings } from '../../inbox/seen-store.js'
import { decodeSettings } from '../sql/layout.js'
import { namespaceNumber } from '../sql/namespace-number.js'
import { type RetentionPeriod, withRetention } from '../sql/retentions.js'
import { type Connection, sqlState } from './connection.js'
import { INBOX_FORMAT } from './inbox-format.js'
import { ensureFormat, type Placement } from './migrations.js'
import { boundedLife, IDLE_LIMIT, Statements, WATCHED_BEGIN } from './statements.js'

/** An unknown setting, before PostgreSQL 14, and one that the server's system cannot honour. */
const CANNOT_WATCH = ['42704', '22023']
/** At a stricter level, consumers that start together would fail each other. */
const READ_COMMITTED = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED'

/** A namespace's row in `softstate_namespaces`. */
export class Namespace {
  readonly statements: Statements
  readonly #schema: string
  readonly #number: number

  private constructor(schema: string, number: number, statements: Statements) {
    this.#schema = schema
    this.#number = number
    this.statements = statements
  }

  /** Finds or makes the tables and the row, and stores the settings that were given. */
  static async open(
    connection: Connection,
    name: string,
    placement: Placement,
    { defaults, given }: StoreContext,
  ): Promise<{ namespace: Namespace; settings: StoreSettings }> {
    const begin = await chooseBegin(connection)
    await connection.run(`${begin}; ${READ_COMMITTED}`)
    const schema = await ensureFormat(connection, INBOX_FORMAT, placement)
    const row = await findOrAdd(connection, schema, name)
    const number = Number(row.number)
    const idleMs = Math.round(1000 * Number(row.idle))
    const statements = new Statements({ schema, namespace: number, begin, role: row.role, idleMs })
    const namespace = new Namespace(schema, number, statements)
    const before = { ...defaults, ...decodeSettings(row.settings) }
    const settings = { ...before, ...given }
    await namespace.#store(connection, given, before.retentionMs, settings.retentionMs)
    await connection.run('COMMIT')
    return { namespace, settings }
  }

  async change(
    connection: Connection,
    changes: Partial<StoreSettings>,
    before: StoreSettings,
  ): Promise<void> {
    await connection.run(`BEGIN; ${READ_COMMITTED}`)
    await this.#store(connection, changes, before.retentionMs, changes.retentionMs)
    await connection.run('COMMIT')
  }

  /** It merges, so consumers undo none of each other's changes. */
  async #store(
    connection: Connection,
    changes: Partial<StoreSettings>,
    formerRetentionMs: number,
    retentionMs: number | undefined,
  ): Promise<void> {
    const table = `${this.#schema}.softstate_namespaces`
    // A day's margin covers the rows that are not yet committed.
    const { rows } = await connection.run<Record<'periods' | 'now' | 'earliest', string>>(
      `SELECT retentions::text AS periods, extract(epoch FROM clock_timestamp())::text AS now,
        extract(epoch FROM least(now(), (SELECT min(kept_until) FROM ${this.#schema}.softstate_ids))
          - interval '1 day')::text AS earliest
      FROM ${table} WHERE number = ${this.#number} FOR UPDATE`,
    )
    // The table was emptied under this Inbox.
    if (rows.length === 0) return
    const [nowMs, earliestMs] = [rows[0].now, rows[0].earliest].map((text) => 1000 * Number(text))
    let periods: RetentionPeriod[] = JSON.parse(rows[0].periods)
    for (const ms of [periods.length === 0 ? formerRetentionMs : undefined, retentionMs]) {
      if (ms !== undefined) periods = withRetention(periods, boundedLife(ms), nowMs, earliestMs)
    }
    await connection.run(
      `UPDATE ${table} SET settings = settings || $1::jsonb, retentions = $2::jsonb
      WHERE number = ${this.#number}`,
      [JSON.stringify(changes), JSON.stringify(periods)],
    )
  }
}

type NamespaceRow = Record<'number' | 'settings' | 'role' | 'idle', string>

async function findOrAdd(
  connection: Connection,
  schema: string,
  name: string,
): Promise<NamespaceRow> {
  for (let attempt = 0; ; attempt++) {
    const { rows } = await connection.run<NamespaceRow>(
      `WITH found AS (SELECT * FROM ${schema}.softstate_namespaces WHERE name = $1),
      added AS (
        INSERT INTO ${schema}.softstate_namespaces (number, name)
        SELECT $2, $1 WHERE NOT EXISTS (TABLE found) ON CONFLICT DO NOTHING RETURNING *
      ) SELECT number::text, settings::text, current_setting('role') AS role,
        extract(epoch FROM current_setting('${IDLE_LIMIT}')::interval)::text AS idle
      FROM (TABLE found UNION ALL TABLE added) AS either`,
      [name, namespaceNumber(name, attempt)],
    )
    if (rows.length > 0) return rows[0]
  }
}

async function chooseBegin(connection: Connection): Promise<string> {
  const begin = await connection.run(WATCHED_BEGIN).then(
    () => WATCHED_BEGIN,
    (error) => {
      if (!CANNOT_WATCH.includes(sqlState(error) ?? '')) throw error
      return 'BEGIN'
    },
  )
  await connection.run('ROLLBACK')
  return begin
}

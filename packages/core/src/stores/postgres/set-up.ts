import type { StoreSettings } from '../../inbox/seen-store.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import { checkFormat, decodeSettings, TABLES } from '../sql/layout.js'
import { type Connection, sqlState } from './connections.js'
import { SCHEMA } from './schema.js'
import { Statements } from './statements.js'

/** The key of an advisory lock: "softstat" in ASCII. */
const SET_UP_LOCK = '8317979687115841908'
const NOT_ALLOWED = '42501'
/** An unknown setting, before PostgreSQL 14, and one that the server's system cannot honour. */
const CANNOT_WATCH = ['42704', '22023']
/** Otherwise a server in a long query holds the ids of a client that is gone until it ends. */
const WATCHED_BEGIN = 'BEGIN; SET LOCAL client_connection_check_interval = 50'

export interface Namespace {
  statements: Statements
  stored: Partial<StoreSettings>
  /** Begins a message's transaction. */
  begin: string
}

/** Finds or makes the tables and the namespace's row. Consumers that start together take turns. */
export async function setUp(connection: Connection, name: string): Promise<Namespace> {
  await connection.run(
    `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(${SET_UP_LOCK})`,
  )
  const schema = (await findSchema(connection)) ?? (await createSchema(connection))
  const { rows } = await connection.run<{ number: string; settings: string }>(
    `WITH found AS (SELECT * FROM softstate_namespaces WHERE name = $1),
    added AS (
      INSERT INTO softstate_namespaces (name) SELECT $1 WHERE NOT EXISTS (TABLE found) RETURNING *
    ) SELECT number::text, settings::text FROM (TABLE found UNION ALL TABLE added) AS either`,
    [name],
  )
  const stored = decodeSettings(rows[0].settings)
  await connection.run('COMMIT')
  const statements = new Statements(schema, Number(rows[0].number))
  return { statements, stored, begin: await chooseBegin(connection) }
}

/** The quoted name of the schema on the search path that has the tables, if one does. */
async function findSchema(connection: Connection): Promise<string | undefined> {
  const { rows } = await connection.run<{ name: string; schema: string }>(
    `SELECT relname::text AS name, relnamespace::regnamespace::text AS schema
    FROM pg_class WHERE relname = ANY ($1) AND pg_table_is_visible(oid)`,
    [TABLES],
  )
  if (rows.length === 0) return undefined
  const tables = rows.map(({ name }) => name)
  const formats = tables.includes('softstate_format')
    ? (await connection.run<{ version: string }>('SELECT version::text FROM softstate_format')).rows
    : []
  const versions = formats.map(({ version }) => version)
  checkFormat(tables, versions)
  return rows[0].schema
}

async function createSchema(connection: Connection): Promise<string> {
  const { rows } = await connection
    .run<{ schema: string }>(`${SCHEMA} SELECT quote_ident(current_schema()) AS schema`)
    .catch((error: Error) => {
      if (sqlState(error) !== NOT_ALLOWED) throw error
      throw new StoreFailedError(
        'This role may not create the tables, so run the migration in docs/messages/postgres.md',
        error.cause,
      )
    })
  return rows[0].schema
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

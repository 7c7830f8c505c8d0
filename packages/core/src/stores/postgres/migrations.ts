// How a set of tables is found, made and brought up to date, whichever engine it is for.
import { StoreFailedError, StoreVersionError } from '../../inbox/store-errors.js'
import { type Connection, sqlState } from './connection.js'
import { Watchdog } from './watchdog.js'

export interface Format {
  version: number
  /** The first holds the version, in one row. */
  tables: string[]
  /**
   * PL/pgSQL that brings the tables to `version` from any earlier state, and leaves those that are
   * there already. The search path is their schema alone.
   */
  tableSteps: string
  /** Each one's definition after its name. `@schema` stands for the tables' schema. */
  routines: Record<string, string>
  /** Throws if the tables have rows that a migration would leave without their meaning. */
  refuseDamage(connection: Connection, found: Found): Promise<void>
}

export interface Found {
  /** Quoted. */
  schema: string
  /** Of the format's tables and routines. */
  names: string[]
  versions: number[]
}

export interface Placement {
  schema: string | undefined
  migrate: boolean
}

/** The key of an advisory lock: "softstat" in ASCII. */
const LOCK = '8317979687115841908'
const LOCK_POLL_MS = 20
/** A migration waits for the transactions that use its tables, however short `timeoutMs` is. */
const LONGEST_MIGRATION_MS = 600_000
const NOT_ALLOWED = '42501'
const MOST_NAME_BYTES = 63

export function checkSchemaName(schema: unknown): void {
  if (schema === undefined) return
  if (typeof schema !== 'string') throw new TypeError('schema must be a string')
  // The server would cut a longer name short, and `$body$` ends a routine's text.
  if (
    schema === '' ||
    Buffer.byteLength(schema) > MOST_NAME_BYTES ||
    /[\0\p{Cs}]|\$body\$/u.test(schema)
  ) {
    throw new RangeError(`schema must be a name of 1 to ${MOST_NAME_BYTES} bytes`)
  }
}

/** One statement, so that any tool can send it, and it is atomic outside a transaction too. */
export function migrationSql(format: Format, schema: string | undefined): string {
  const { version, tables, tableSteps, routines } = format
  const [versionTable] = tables
  const definitions = Object.entries(routines).map(
    ([name, definition]) => `CREATE OR REPLACE FUNCTION ${name}${definition};`,
  )
  return `DO $migration$
DECLARE
  old_path text := current_setting('search_path');
  target text;
BEGIN
  PERFORM pg_advisory_xact_lock(${LOCK});
  target := quote_ident(${schemaExpression(tables, schema)});
  IF target IS NULL THEN RAISE 'No schema of the search path exists'; END IF;
  IF to_regnamespace(target) IS NULL THEN EXECUTE 'CREATE SCHEMA ' || target; END IF;
  PERFORM set_config('search_path', target, true);

  IF to_regclass('${versionTable}') IS NULL THEN
    CREATE TABLE ${versionTable} (version integer PRIMARY KEY);
  END IF;
  IF EXISTS (SELECT FROM ${versionTable} WHERE version > ${version}) THEN
    RAISE 'A later version of softstate made these tables';
  END IF;
${tableSteps}
  EXECUTE replace($routines$
${definitions.join('\n\n')}
  $routines$, '@schema', target);

  DELETE FROM ${versionTable} WHERE version <> ${version};
  INSERT INTO ${versionTable} VALUES (${version}) ON CONFLICT DO NOTHING;
  PERFORM set_config('search_path', old_path, true);
END $migration$;
`
}

/**
 * Resolves with the quoted schema, once its tables are up to date. Call it in a READ COMMITTED
 * transaction, which then has its turn among those that start together until it ends.
 */
export async function ensureFormat(
  connection: Connection,
  format: Format,
  { schema, migrate }: Placement,
): Promise<string> {
  await takeTurn(connection)
  const found = await inspect(connection, format, schema)
  const { version, tables, routines } = format
  const later = found.versions.find((each) => each > version)
  if (later) {
    throw new StoreVersionError(
      `${tables[0]} says version ${later}, and this softstate reads ${version}: upgrade it`,
    )
  }
  await format.refuseDamage(connection, found)
  const missing = [...tables, ...Object.keys(routines)].find((name) => !found.names.includes(name))
  const earlier = found.versions.find((each) => each !== version)
  if (missing === undefined && earlier === undefined) {
    // A dump of the schema, or a test that empties every table, leaves no version.
    if (found.versions.length === 0) {
      await connection.run(`INSERT INTO ${found.schema}.${tables[0]} VALUES (${version})`)
    }
    return found.schema
  }
  const need =
    earlier === undefined ? `${missing} is missing` : `the tables are of version ${earlier}`
  const remedy = `In the schema ${found.schema}, ${need}. Run the SQL of postgresMigration()`
  if (!migrate) throw new StoreVersionError(`${remedy}, since migrate is false`)
  const limits = `SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0`
  await connection
    .runAll(
      `${limits}; ${migrationSql(format, schema)}`,
      undefined,
      new Watchdog(LONGEST_MIGRATION_MS),
    )
    .catch((error: Error) => {
      const isForbidden = sqlState(error) === NOT_ALLOWED
      const what = isForbidden ? `${remedy} as a role that may` : 'The migration was undone'
      throw new StoreFailedError(what, error.cause)
    })
  return found.schema
}

/** It asks again and again, so that a long migration is told from a server that does not answer. */
async function takeTurn(connection: Connection): Promise<void> {
  const startMs = performance.now()
  while ((await connection.run(`SELECT WHERE pg_try_advisory_xact_lock(${LOCK})`)).rowCount === 0) {
    if (performance.now() - startMs > LONGEST_MIGRATION_MS) {
      const reason = `another migration has run for ${LONGEST_MIGRATION_MS} ms`
      throw new StoreFailedError('The tables are locked', reason)
    }
    await new Promise((resolve) => setTimeout(resolve, LOCK_POLL_MS))
  }
}

async function inspect(
  connection: Connection,
  { tables, routines }: Format,
  given: string | undefined,
): Promise<Found> {
  const { rows } = await connection.run<{ schema: string | null; name: string | null }>(
    `SELECT schema, name FROM quote_ident(${schemaExpression(tables, given)}) AS schema
    LEFT JOIN (
      SELECT relname::text, relnamespace FROM pg_class WHERE relname = ANY ($1) UNION ALL
      SELECT proname::text, pronamespace FROM pg_proc WHERE proname = ANY ($2)
    ) AS present (name, place) ON place = to_regnamespace(schema)`,
    [tables, Object.keys(routines)],
  )
  const [{ schema }] = rows
  if (schema === null) {
    const reason = 'no schema of the search path exists. Give the option schema'
    throw new StoreFailedError('The tables have no place', reason)
  }
  const names = rows.flatMap(({ name }) => name ?? [])
  if (!names.includes(tables[0])) return { schema, names, versions: [] }
  const stored = await connection.run<{ version: string }>(
    `SELECT version::text FROM ${schema}.${tables[0]}`,
  )
  return { schema, names, versions: stored.rows.map(({ version }) => Number(version)) }
}

/** The one given, or the first on the search path that has any of the tables, or just the first. */
function schemaExpression(tables: string[], given: string | undefined): string {
  if (given !== undefined) {
    return `E'${given.replace(/[\\'$]/g, (mark) => `\\x${mark.charCodeAt(0).toString(16)}`)}'`
  }
  return `coalesce((
    SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname IN ('${tables.join("', '")}')
      AND nspname = ANY (current_schemas(false))
    ORDER BY array_position(current_schemas(false), nspname) LIMIT 1
  ), current_schema())`
}

// A role or a setting lasts to the end of its transaction, whatever savepoints are released, and the
// server cannot list an application's own settings, to put them back. So messages share a transaction
// only if nothing that they ran can change one. Whatever cannot be read counts as changing one.
import type { Connection } from './connection.js'
import type { Connections } from './connections.js'

/** Groups that begin this close share a reading. One that is out of date fails its `check`. */
const FRESH_MS = 50
/** The server's own objects have lower numbers. */
const FIRST_USER_OID = 16384
/** The server's functions that change a setting or run a query's text, and its view that does. */
const BUILT_INS =
  'set_config|pg_settings|query_to_xml|cursor_to_xml|ts_stat|ts_rewrite|tsquery_rewrite'
/** `U&"..."` can spell any name. */
const NAMES_BUILT_IN = new RegExp(`\\b(${BUILT_INS})|u&"`, 'i')
/** Commands that change a setting, or run or define code from text. */
const COMMAND = /\b(set|reset|discard|execute|load|create|alter|do(?!\s+(nothing|update)\b))\b/i
/** A name, but no word that a command of PL/pgSQL can follow. */
const NAME = String.raw`(?!(?:begin|then|else|loop)\b)[\w."]+\s+`
/** The `SET` of an `UPDATE` that is not in a comment. */
const ASSIGNMENT = new RegExp(String.raw`\bupdate(?<!--.*)\s+(?:${NAME}){0,4}set\b`, 'gi')
/** Libraries that come with PostgreSQL, run no queries, and but for `set_limit` change no setting. */
const PLAIN_LIBRARIES =
  'btree_gin|btree_gist|citext|hstore|ltree|pg_stat_statements|pg_trgm|pgcrypto|unaccent|uuid-ossp'

/** The catalogs that can call a built-in, with where they do. Such a call leaves no dependency. */
const CALLERS = Object.entries({
  pg_proc: `concat(proargdefaults, to_jsonb(pg_proc) ->> 'prosqlbody', (
    SELECT format(':funcid %s :funcid %s ', aggtransfn::oid, aggfinalfn::oid)
    FROM pg_catalog.pg_aggregate WHERE aggfnoid = pg_proc.oid))`,
  pg_rewrite: 'concat(ev_qual, ev_action)',
  pg_policy: 'concat(polqual, polwithcheck)',
  pg_attrdef: 'adbin::text',
  pg_constraint: 'conbin::text',
  pg_trigger: 'tgqual::text',
  pg_type: 'typdefaultbin::text',
  pg_operator: `format(':funcid %s ', oprcode::oid)`,
  pg_cast: `format(':funcid %s ', castfunc)`,
})
const rowsOf = (table: string): string => `FROM pg_catalog.${table} WHERE oid >= ${FIRST_USER_OID}`
const USES = `FROM pg_catalog.pg_depend
  WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid >= ${FIRST_USER_OID}`

const ENTRIES_READ = `pg_catalog.pg_stat_get_xact_tuples_returned('pg_catalog.pg_proc_oid_index'::regclass)`
/**
 * A function that was created and dropped leaves no row to see, but its index entry stays for as long
 * as a transaction that could have called it. So a scan reads more entries than it finds rows. The
 * terms are evaluated in order, and the open limit keeps the planner to the index.
 */
const NONE_DROPPED = `${ENTRIES_READ} + (
  SELECT count(*) FROM (SELECT oid ${rowsOf('pg_proc')} ORDER BY oid LIMIT (SELECT 1e9)) AS found
) = ${ENTRIES_READ}`

/**
 * It differs once anything that `readCatalog` looks at is added, changed or removed. Each such change
 * writes the object's dependencies anew, and one scan of those is quicker than one of each catalog.
 * It is null above `READ COMMITTED`, where a transaction runs the newest functions but reads the
 * catalog as it was, and while there is a trace of a dropped function.
 */
export const CATALOG_VERSION = `CASE WHEN current_setting('transaction_isolation') = 'read committed'
  AND ${NONE_DROPPED} THEN (SELECT count(*) || '/' || sum(xmin::text::bigint) FROM (
  SELECT xmin ${rowsOf('pg_proc')} UNION ALL SELECT xmin ${USES} UNION ALL
  SELECT xmin FROM pg_catalog.pg_depend WHERE objid >= ${FIRST_USER_OID}
    AND classid = ANY ('{${CALLERS.map(([table]) => `pg_catalog.${table}`)}}'::regclass[]::oid[])
    AND (deptype <> 'i' OR classid = 'pg_catalog.pg_rewrite'::regclass)
) AS versions) END`

/** One statement, so that the version is that of what was read. */
const readCatalog = (version: string): string => `SELECT json_build_object('version', ${version},
  'callsBuiltIn', EXISTS (
    SELECT FROM (${CALLERS.map(([table, calls]) => `SELECT ${calls} ${rowsOf(table)}`).join(' UNION ALL ')})
      AS callers (calls)
    WHERE calls ~ (
      SELECT format(':funcid (%s) |:relid %s ', string_agg(oid::text, '|'), 'pg_catalog.pg_settings'::regclass::oid)
      FROM pg_catalog.pg_proc WHERE oid < ${FIRST_USER_OID} AND proname ~ '${BUILT_INS}')),
  'routines', ARRAY(
    SELECT json_build_object('name', proname, 'source', prosrc, 'isUsed', oid IN (SELECT refobjid ${USES}),
      'isKnown', CASE (SELECT lanname FROM pg_catalog.pg_language WHERE oid = prolang)
        WHEN 'c' THEN probin ~ '^[$]libdir/(${PLAIN_LIBRARIES})$' AND prosrc <> 'set_limit'
        WHEN 'sql' THEN true WHEN 'plpgsql' THEN true WHEN 'internal' THEN true ELSE false END)
    ${rowsOf('pg_proc')})
)::text AS text`

interface Routine {
  name: string
  source: string
  /** By a trigger, view, policy, default, operator or the like, so it can run without being named. */
  isUsed: boolean
  /** Whether its source tells all that it does. */
  isKnown: boolean
}

interface Catalog {
  version: string | null
  callsBuiltIn: boolean
  routines: Routine[]
}

/** What one state of the catalog lets a group do. */
export interface SettingRules {
  /** Whether a single query, insert, update or delete may change a setting. It errs toward yes. */
  maySet(statement: string): boolean
  /** Statements to send before the commit. They fail if the catalog has changed. */
  check: string
}

const ANY_MAY_SET: SettingRules = { maySet: () => true, check: '' }

export class Setters {
  readonly #connections: Pick<Connections, 'use'>
  readonly #version: string
  #known: { version: string | null; rules: SettingRules } = { version: null, rules: ANY_MAY_SET }
  #reading: Promise<SettingRules> | undefined
  #readAtMs = -Infinity

  /** `version` is SQL that gives `CATALOG_VERSION`. */
  constructor(connections: Pick<Connections, 'use'>, version: string) {
    this.#connections = connections
    this.#version = version
  }

  /** If the catalog cannot be read, any statement may set. */
  read(): Promise<SettingRules> {
    if (this.#reading && performance.now() - this.#readAtMs < FRESH_MS) return this.#reading
    this.#readAtMs = performance.now()
    this.#reading = this.#connections
      .use((connection) => this.#readOn(connection))
      .catch(() => ANY_MAY_SET)
    return this.#reading
  }

  async #readOn(connection: Connection): Promise<SettingRules> {
    const textOf = async (query: string): Promise<string> =>
      (await connection.run<{ text: string }>(query)).rows[0].text
    const readVersion = (): Promise<string | null> => textOf(`SELECT ${this.#version} AS text`)
    // The first scan clears the traces that no transaction needs any more.
    const version = (await readVersion()) ?? (await readVersion())
    if (version === null) return ANY_MAY_SET
    if (version !== this.#known.version) {
      const catalog: Catalog = JSON.parse(await textOf(readCatalog(this.#version)))
      this.#known = { version: catalog.version, rules: rulesOf(catalog, this.#version) }
    }
    return this.#known.rules
  }
}

function rulesOf(
  { version, callsBuiltIn, routines }: Catalog,
  presentVersion: string,
): SettingRules {
  const setters = new Set(
    routines.filter(
      ({ source, isKnown }) =>
        !isKnown ||
        NAMES_BUILT_IN.test(source) ||
        COMMAND.test(source.replace(ASSIGNMENT, 'update')),
    ),
  )
  const sources = routines.map(({ source }) => source.toUpperCase())
  const names: string[] = []
  // The loop also reaches the callers that it adds.
  for (const setter of setters) {
    if (setter.isUsed) return ANY_MAY_SET
    // A statement doubles a quote within a name.
    const name = setter.name.toUpperCase().replaceAll('"', '""')
    names.push(name)
    for (const [at, source] of sources.entries()) {
      if (source.includes(name)) setters.add(routines[at])
    }
  }
  if (callsBuiltIn || version === null) return ANY_MAY_SET
  return {
    maySet(statement) {
      const text = statement.toUpperCase()
      return NAMES_BUILT_IN.test(statement) || names.some((name) => text.includes(name))
    },
    check: `SELECT (CASE WHEN ${presentVersion} = '${version}' THEN '0'
      ELSE 'The catalog changed while messages shared a transaction' END)::integer;`,
  }
}

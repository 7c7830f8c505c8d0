// A role or a setting lasts to the end of its transaction, whatever savepoints are released, and the
// server cannot list an application's own settings, to put them back. So a message that may change
// one must not share a transaction, and this tells which statements may.
import type { Connection } from './connection.js'
import type { Connections } from './connections.js'

/** The catalog is read again after this long, since a migration may add a function. */
const FRESH_MS = 1000
/** The server's own objects have lower numbers. */
const FIRST_USER_OID = 16384
/** A call of `set_config` in a parsed expression. */
const PARSED_CALL = `':funcid 2078 '`

/**
 * The names of the functions that change a setting, or call one that does. `is_hidden` if something
 * can do so that no statement need name, such as a trigger, a view, a policy or a default.
 */
const FIND = String.raw`
  WITH RECURSIVE own AS (
    SELECT oid, proname::text, lower(prosrc) AS source, to_jsonb(pg_proc) ->> 'prosqlbody' AS parsed
    FROM pg_catalog.pg_proc WHERE oid >= ${FIRST_USER_OID}
  ), setters AS (
    SELECT oid, proname FROM own WHERE parsed ~ ${PARSED_CALL} OR source ~
      $$set_config|pg_settings|\mset\s+(local|session)\M|(^|[;$']|\*/|--[^\n]*\n|\m(begin|then|else|loop))\s*(re)?set\s$$
    UNION SELECT own.oid, own.proname FROM own JOIN setters ON strpos(source, lower(setters.proname)) > 0
  ) SELECT ARRAY(SELECT lower(proname) FROM setters) AS names, EXISTS (
    SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_proc'::regclass
      AND refobjid IN (SELECT oid FROM setters) AND classid <> 'pg_catalog.pg_event_trigger'::regclass
    UNION ALL SELECT FROM pg_catalog.pg_rewrite
      WHERE oid >= ${FIRST_USER_OID} AND ev_action::text ~ ${PARSED_CALL}
    UNION ALL SELECT FROM pg_catalog.pg_policy WHERE concat(polqual, polwithcheck) ~ ${PARSED_CALL}
    UNION ALL SELECT FROM pg_catalog.pg_attrdef WHERE adbin::text ~ ${PARSED_CALL}
  ) AS is_hidden`

/** Whether a single query, insert, update or delete may change a setting. It errs toward yes. */
export type MaySet = (statement: string) => boolean

const ALWAYS: MaySet = () => true

export class Setters {
  readonly #connections: Pick<Connections, 'use'>
  #reading: Promise<MaySet> | undefined
  #readAtMs = -Infinity

  constructor(connections: Pick<Connections, 'use'>) {
    this.#connections = connections
  }

  /** If the catalog cannot be read, any statement may. */
  read(): Promise<MaySet> {
    if (this.#reading && performance.now() - this.#readAtMs < FRESH_MS) return this.#reading
    this.#readAtMs = performance.now()
    this.#reading = this.#connections.use(readCatalog).catch(() => ALWAYS)
    return this.#reading
  }
}

async function readCatalog(connection: Connection): Promise<MaySet> {
  const { rows } = await connection.run<{ names: string[]; is_hidden: boolean }>(FIND)
  if (rows[0].is_hidden) return ALWAYS
  const names = ['set_config', 'pg_settings', ...rows[0].names]
  return (statement) => {
    const text = statement.toLowerCase()
    return names.some((name) => text.includes(name))
  }
}

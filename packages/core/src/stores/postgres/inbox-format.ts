// The Inbox's tables and routines. docs/reference/formats.md describes them.
//
// A claim is a function because that is one statement, which any ORM can send; because the server
// keeps its plans, which no client can arrange through PgBouncer; and because pg_stat_statements
// counts all its calls as one query, as it does a procedure's only from PostgreSQL 17 on.
import { StoreDamagedError } from '../../inbox/store-errors.js'
import type { Connection } from './connection.js'
import type { Format, Found } from './migrations.js'
import { CATALOG_VERSION } from './setters.js'
import { CHECK_INTERVAL, IDLE_LIMIT } from './statements.js'

// From version 1 no row is rewritten. Its consumers delete by `expires_at`, which would cut short a
// raised retention, so they lose that name together with their procedure, and fail.
const TABLE_STEPS = `
  IF to_regclass('softstate_namespaces') IS NULL THEN
    CREATE TABLE softstate_namespaces (
      number integer PRIMARY KEY,
      name text NOT NULL,
      settings jsonb NOT NULL DEFAULT '{}',
      retentions jsonb NOT NULL DEFAULT '[]',
      EXCLUDE USING hash (name WITH =)
    );
  ELSIF NOT EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = to_regclass('softstate_namespaces') AND attname = 'retentions'
  ) THEN
    ALTER TABLE softstate_namespaces
      ALTER number DROP IDENTITY IF EXISTS, ADD retentions jsonb NOT NULL DEFAULT '[]';
  END IF;

  IF to_regclass('softstate_ids') IS NULL THEN
    CREATE TABLE softstate_ids (
      kept_until timestamptz NOT NULL,
      namespace integer NOT NULL,
      id bytea NOT NULL,
      result bytea,
      fingerprint bytea,
      seen_at timestamptz NOT NULL DEFAULT statement_timestamp(),
      bytes bytea,
      PRIMARY KEY (namespace, id)
    );
    CREATE INDEX softstate_ids_expiry ON softstate_ids (kept_until);
  ELSIF EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = to_regclass('softstate_ids') AND attname = 'expires_at'
  ) THEN
    ALTER TABLE softstate_ids RENAME expires_at TO kept_until;
    -- With the table locked, no id was seen later than this. A constant default rewrites no row.
    EXECUTE format(
      'ALTER TABLE softstate_ids ADD seen_at timestamptz NOT NULL DEFAULT %L, ADD bytes bytea',
      clock_timestamp());
    ALTER TABLE softstate_ids ALTER seen_at SET DEFAULT statement_timestamp();
  END IF;
  DROP PROCEDURE IF EXISTS softstate_claim;
`

/** The rule of `expiryOf`. */
const EXPIRY = `(space integer, seen_at timestamptz, expiry timestamptz)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $body$
DECLARE
  periods jsonb := (SELECT retentions FROM @schema.softstate_namespaces WHERE number = space);
  period jsonb;
BEGIN
  FOR place IN 0 .. coalesce(jsonb_array_length(periods), 0) - 1 LOOP
    period := periods -> place;
    IF expiry > to_timestamp((period ->> 'since')::float8 / 1000)
      AND seen_at <= coalesce(to_timestamp((period ->> 'until')::float8 / 1000), 'infinity')
    THEN
      expiry := greatest(expiry,
        coalesce(seen_at + (period ->> 'ms')::float8 * interval '1 millisecond', 'infinity'));
    END IF;
  END LOOP;
  RETURN expiry;
END $body$`

/**
 * Null unless the id is live. Otherwise `d`, and what was kept: in hexadecimal, or as a dash. Scans
 * are off because a plan that was made for a small table is kept when it grows.
 */
const FIND = `(space integer, asked bytea, renew_to timestamptz, with_result boolean)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
  stored record;
BEGIN
  SELECT * INTO stored FROM @schema.softstate_ids WHERE namespace = space AND id = asked;
  IF NOT FOUND THEN RETURN NULL; END IF;
  IF stored.kept_until <= moment OR renew_to IS NOT NULL THEN
    stored.kept_until := @schema.softstate_expiry(space, stored.seen_at, stored.kept_until);
  END IF;
  IF stored.kept_until <= moment THEN RETURN NULL; END IF;
  IF renew_to IS NOT NULL THEN
    UPDATE @schema.softstate_ids
    SET kept_until = greatest(kept_until, stored.kept_until, renew_to), seen_at = moment
    WHERE (namespace, id) = (
      SELECT namespace, id FROM @schema.softstate_ids
      WHERE namespace = space AND id = asked FOR UPDATE SKIP LOCKED
    );
  END IF;
  IF NOT with_result THEN RETURN 'd'; END IF;
  RETURN concat_ws(',', 'd', coalesce(encode(stored.result, 'hex'), '-'),
    coalesce(encode(stored.fingerprint, 'hex'), '-'), coalesce(encode(stored.bytes, 'hex'), '-'));
END $body$`

const LIFE_END = `coalesce(moment + life_ms * interval '1 millisecond', 'infinity')`

/**
 * Answers with a letter for each id: c(laimed), d(uplicate) or b(usy). A single duplicate is as from
 * `softstate_find`. It gives up on a busy id without failing the transaction.
 */
const CLAIM_MANY = `(
  space integer, hex_ids text[], life_ms float8, renews boolean, ordered boolean, wait_ms integer
) RETURNS text LANGUAGE plpgsql SET lock_timeout = 1 SET enable_seqscan = off AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
  expiry timestamptz := ${LIFE_END};
  total integer := cardinality(hex_ids);
  -- For each id: true if its row was added, false if it had one, and null if it is locked.
  added boolean[];
  run_start integer := 1;
  run_end integer := total;
  reached integer;
  asked bytea;
  verdict text;
  answer text := '';
  stopped boolean := false;
BEGIN
  BEGIN
    PERFORM set_config('lock_timeout', wait_ms::text, true);
    -- Sorted, so that overlapping batches queue and do not deadlock.
    WITH given AS (
      SELECT decode(hex, 'hex') AS id, number
      FROM unnest(hex_ids) WITH ORDINALITY AS list (hex, number)
    ), inserted AS (
      INSERT INTO @schema.softstate_ids (kept_until, namespace, id, seen_at)
      SELECT expiry, space, id, moment FROM given ORDER BY id ON CONFLICT DO NOTHING RETURNING id
    ) SELECT array_agg(id IN (TABLE inserted) ORDER BY number) INTO added FROM given;
  EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
    -- Each run of ids between two locked ones takes one subtransaction, and waits no more.
    WHILE run_start <= total LOOP
      BEGIN
        FOR place IN run_start .. run_end LOOP
          reached := place;
          INSERT INTO @schema.softstate_ids (kept_until, namespace, id, seen_at)
          VALUES (expiry, space, decode(hex_ids[place], 'hex'), moment) ON CONFLICT DO NOTHING;
          added[place] := FOUND;
        END LOOP;
        run_start := run_end + CASE WHEN run_end < total THEN 2 ELSE 1 END;
        run_end := total;
      EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
        added[reached] := NULL;
        run_end := reached - 1;
      END;
    END LOOP;
  END;

  FOR place IN 1 .. total LOOP
    IF added[place] AND NOT stopped THEN
      answer := answer || 'c';
      CONTINUE;
    END IF;
    asked := decode(hex_ids[place], 'hex');
    IF added[place] THEN
      DELETE FROM @schema.softstate_ids WHERE namespace = space AND id = asked;
    END IF;
    verdict := @schema.softstate_find(space, asked, CASE WHEN renews THEN expiry END, total = 1);
    IF verdict IS NULL AND NOT added[place] AND NOT stopped THEN
      BEGIN
        INSERT INTO @schema.softstate_ids AS held (kept_until, namespace, id, seen_at)
        VALUES (expiry, space, asked, moment) ON CONFLICT (namespace, id) DO UPDATE
        SET kept_until = expiry, seen_at = moment, result = NULL, fingerprint = NULL, bytes = NULL
        WHERE @schema.softstate_expiry(space, held.seen_at, held.kept_until) <= clock_timestamp();
        IF FOUND THEN verdict := 'c'; END IF;
      EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
        NULL;
      END;
    END IF;
    stopped := stopped OR (ordered AND verdict IS NULL);
    answer := answer || coalesce(verdict, 'b');
  END LOOP;
  RETURN answer;
END $body$`

const FIND_ONE = `@schema.softstate_find(space, decode(hex_id, 'hex'),
      CASE WHEN renews THEN ${LIFE_END} END, true)`

/**
 * As `softstate_claim_many` for one id, with the transaction's id after a `c`. An advisory lock shows
 * at once whether another such claim has the id, so it needs no subtransaction. Against the claims
 * that take none, as a batch's would fill the server's table of locks, it fails.
 *
 * It also sets those of the transaction's two limits that are not null, which costs less here than in
 * the caller's text. Each transaction sets up anew every expression that it reaches, so they are few.
 */
const CLAIM_ONE = `(
  space integer, hex_id text, life_ms float8, renews boolean, lock_seed integer,
  check_ms text, idle_ms text
) RETURNS text LANGUAGE plpgsql SET lock_timeout = 5 AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
  limits text := CASE WHEN check_ms IS NOT NULL THEN set_config('${CHECK_INTERVAL}', check_ms, true) END
    || CASE WHEN idle_ms IS NOT NULL THEN set_config('${IDLE_LIMIT}', idle_ms, true) END;
BEGIN
  IF pg_try_advisory_xact_lock(hashtextextended(hex_id, lock_seed)) THEN
    INSERT INTO @schema.softstate_ids (kept_until, namespace, id, seen_at)
    VALUES (${LIFE_END}, space, decode(hex_id, 'hex'), moment)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN RETURN 'c,' || txid_current()::text; END IF;
    RETURN coalesce(${FIND_ONE},
      @schema.softstate_claim_many(space, ARRAY[hex_id], life_ms, renews, false, 1));
  END IF;
  RETURN coalesce(${FIND_ONE}, 'b');
END $body$`

/**
 * Adds a result to the row that this transaction claimed, and then takes the role `then_role`. An
 * UPDATE would read the index, and under SERIALIZABLE fail the claims of the ids beside it.
 */
const KEEP = `(
  space integer, hex_id text, hex_result text, hex_fingerprint text, hex_bytes text, then_role text
) RETURNS text LANGUAGE plpgsql AS $body$
BEGIN
  INSERT INTO @schema.softstate_ids (kept_until, namespace, id, result, fingerprint, bytes)
  VALUES ('-infinity', space, decode(hex_id, 'hex'),
    decode(hex_result, 'hex'), decode(hex_fingerprint, 'hex'), decode(hex_bytes, 'hex'))
  ON CONFLICT (namespace, id) DO UPDATE
  SET result = excluded.result, fingerprint = excluded.fingerprint, bytes = excluded.bytes;
  RETURN set_config('role', then_role, true);
END $body$`

/** Each group asks, and planning the question takes twice as long as answering it. */
const READ_CATALOG_VERSION = `() RETURNS text LANGUAGE plpgsql STABLE AS $body$
BEGIN
  RETURN ${CATALOG_VERSION};
END $body$`

const REFUSE_COMMIT = `() RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
  RAISE 'A handler must not commit its own transaction';
END $body$`

export const INBOX_FORMAT: Format = {
  version: 2,
  tables: ['softstate_format', 'softstate_namespaces', 'softstate_ids'],
  tableSteps: TABLE_STEPS,
  routines: {
    softstate_expiry: EXPIRY,
    softstate_find: FIND,
    softstate_claim_many: CLAIM_MANY,
    softstate_claim_one: CLAIM_ONE,
    softstate_keep: KEEP,
    softstate_catalog_version: READ_CATALOG_VERSION,
    softstate_refuse_commit: REFUSE_COMMIT,
  },
  refuseDamage,
}

/** With no id left there is nothing to protect, and whatever is missing is made anew. */
async function refuseDamage(connection: Connection, found: Found): Promise<void> {
  const { schema, names, versions } = found
  const hasRows = async (table: string, condition = 'true'): Promise<boolean> =>
    names.includes(table) &&
    (await connection.run(`SELECT FROM ${schema}.${table} WHERE ${condition} LIMIT 1`)).rowCount > 0
  const damaged = (table: string, remedy: string): Error =>
    new StoreDamagedError(
      `softstate_ids has ids, but ${table} is missing or empty. Nothing was changed. ${remedy}`,
    )
  if (await hasRows('softstate_namespaces')) {
    if (versions.length > 0 || !(await hasRows('softstate_ids'))) return
    throw damaged('softstate_format', 'Restore it, or run the SQL of postgresMigration()')
  }
  // A negative number comes from its namespace's name, so its ids are found again.
  const isOrphan = names.includes('softstate_namespaces') ? 'namespace > 0' : 'true'
  if (await hasRows('softstate_ids', isOrphan)) {
    throw damaged('softstate_namespaces', 'Restore it, or empty softstate_ids to forget them')
  }
}

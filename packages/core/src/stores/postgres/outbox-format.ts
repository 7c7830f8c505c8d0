// The Outbox's tables and routines. docs/reference/formats.md describes them.
//
// A writer only inserts, so it waits for no other writer and fails none under SERIALIZABLE. It cannot
// know whose turn it is, so it notes each of its keys as an arrival, which commits with the messages.
// Everything else happens under the namespace's advisory lock, and within one round trip, so that a
// client which stalls holds no lock. A lease is one row for each sender: taking a message writes
// nothing to it.
import type { Format } from './migrations.js'

/** A queue's rows die young, and by default a backlog would put off their vacuum. */
const VACUUMED_OFTEN = 'WITH (autovacuum_vacuum_scale_factor = 0.01)'

// Every index but the key is partial, so that each query can use only the one that is meant for it. A
// plan is kept, and one that was made for an empty table could take any.
const TABLE_STEPS = `
  IF to_regclass('softstate_outbox_namespaces') IS NULL THEN
    CREATE TABLE softstate_outbox_namespaces (number integer PRIMARY KEY, name text NOT NULL);
  END IF;

  IF to_regclass('softstate_outbox') IS NULL THEN
    CREATE TABLE softstate_outbox (
      seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
      added_at timestamptz NOT NULL,
      due_at timestamptz NOT NULL,
      namespace integer NOT NULL,
      attempts integer NOT NULL,
      has_turn boolean NOT NULL,
      is_dead boolean NOT NULL,
      is_bytes boolean NOT NULL,
      id bytea,
      key bytea,
      recipient bytea,
      last_error bytea,
      body bytea NOT NULL
    ) ${VACUUMED_OFTEN};
    CREATE UNIQUE INDEX softstate_outbox_id ON softstate_outbox (namespace, id) WHERE id IS NOT NULL;
    CREATE INDEX softstate_outbox_due ON softstate_outbox (namespace, due_at, seq)
      WHERE has_turn AND NOT is_dead;
    CREATE UNIQUE INDEX softstate_outbox_turn ON softstate_outbox (namespace, key)
      WHERE has_turn AND key IS NOT NULL;
    CREATE INDEX softstate_outbox_line ON softstate_outbox (namespace, key, seq) WHERE NOT has_turn;
    CREATE INDEX softstate_outbox_recipient ON softstate_outbox (namespace, recipient)
      WHERE recipient IS NOT NULL;
    CREATE INDEX softstate_outbox_dead ON softstate_outbox (namespace, seq) WHERE is_dead;
  END IF;

  IF to_regclass('softstate_outbox_arrivals') IS NULL THEN
    CREATE TABLE softstate_outbox_arrivals (
      seq bigint GENERATED ALWAYS AS IDENTITY,
      namespace integer NOT NULL,
      key bytea NOT NULL,
      PRIMARY KEY (namespace, seq)
    ) ${VACUUMED_OFTEN};
    INSERT INTO softstate_outbox_arrivals (namespace, key)
    SELECT DISTINCT namespace, key FROM softstate_outbox WHERE NOT has_turn;
  END IF;

  IF to_regclass('softstate_outbox_leases') IS NULL THEN
    CREATE TABLE softstate_outbox_leases (
      sender uuid PRIMARY KEY,
      expires_at timestamptz NOT NULL,
      request bigint NOT NULL,
      namespace integer NOT NULL,
      held bigint[] NOT NULL,
      taken_from tid[]
    );
    ALTER TABLE softstate_outbox_leases
      ALTER held SET STORAGE EXTERNAL, ALTER taken_from SET STORAGE EXTERNAL;
  END IF;
`

const BY_INDEX = `SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan`
/** How many arrivals one exchange takes. */
const ARRIVALS_STEP = 4000

/** An array that is too short stands for nulls. */
const ADD = `(
  space integer, ids text[], keys text[], recipients text[], bodies text[], are_bytes boolean[],
  delays_ms float8[], tries integer[], errors text[], are_dead boolean[], distinct_keys text[]
) RETURNS integer LANGUAGE plpgsql AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
BEGIN
  INSERT INTO @schema.softstate_outbox (added_at, due_at, namespace, attempts, has_turn, is_dead,
    is_bytes, id, key, recipient, last_error, body)
  SELECT moment, moment + coalesce(delay_ms, 0) * interval '1 millisecond', space,
    coalesce(attempts, 0), key IS NULL, is_dead IS TRUE, is_bytes IS TRUE, decode(id, 'hex'),
    decode(key, 'hex'), decode(recipient, 'hex'), decode(error, 'hex'), decode(body, 'hex')
  FROM unnest(ids, keys, recipients, bodies, are_bytes, delays_ms, tries, errors, are_dead)
    WITH ORDINALITY AS given (id, key, recipient, body, is_bytes, delay_ms, attempts, error, is_dead, place)
  ORDER BY place ON CONFLICT (namespace, id) WHERE id IS NOT NULL DO NOTHING;
  IF cardinality(distinct_keys) > 0 THEN
    INSERT INTO @schema.softstate_outbox_arrivals (namespace, key)
    SELECT space, decode(key, 'hex') FROM unnest(distinct_keys) AS key;
  END IF;
  RETURN cardinality(ids);
END $body$`

/** Gives the turn to the first message of each of these keys in which none has it. */
const PASS_TURNS = `(space integer, keys bytea[]) RETURNS void LANGUAGE plpgsql ${BY_INDEX} AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
BEGIN
  UPDATE @schema.softstate_outbox SET has_turn = true, due_at = greatest(due_at, moment)
  WHERE ctid = ANY (ARRAY(
    SELECT (
      -- With an equality, the order would be that of the primary key too.
      SELECT ctid FROM @schema.softstate_outbox
      WHERE namespace = space AND key BETWEEN asked AND asked AND NOT has_turn
      ORDER BY key, seq LIMIT 1
    ) FROM (SELECT DISTINCT unnest(keys)) AS list (asked)
    WHERE (
      SELECT true FROM @schema.softstate_outbox WHERE namespace = space AND key = asked AND has_turn
    ) IS NULL
  ));
END $body$`

/**
 * The steps of an `ExchangeRequest`. It searches from the bookmarks on, and answers in JSON with
 * where they are now. `softstate_outbox_taken` gives the messages.
 */
const EXCHANGE = `(
  space integer, me uuid, this_request bigint, lease_ms float8, done bigint[], keep bigint[],
  failed bigint[], tries integer[], errors text[], delays_ms float8[], most integer, most_bytes integer,
  after_arrival bigint, after_due timestamptz, after_seq bigint
) RETURNS text LANGUAGE plpgsql ${BY_INDEX} AS $body$
DECLARE
  moment timestamptz := clock_timestamp();
  expiry timestamptz := moment + lease_ms * interval '1 millisecond';
  lease record;
  mine bigint[] := '{}';
  my_expiry timestamptz;
  others bigint[] := '{}';
  let_go bigint[] := '{}';
  lost bigint[] := '{}';
  taken bigint[];
  places tid[];
  keys bytea[];
  arrived integer;
  last_arrival bigint;
  last_due timestamptz;
  has_more boolean;
BEGIN
  FOR lease IN SELECT * FROM @schema.softstate_outbox_leases WHERE namespace = space LOOP
    IF lease.sender = me THEN
      -- A request that timed out can arrive after the next.
      IF lease.request > this_request THEN RAISE 'A later request has been answered'; END IF;
      mine := lease.held;
      my_expiry := lease.expires_at;
    ELSIF lease.expires_at > moment THEN
      others := others || lease.held;
    ELSE
      let_go := let_go || lease.held;
      DELETE FROM @schema.softstate_outbox_leases WHERE sender = lease.sender;
    END IF;
  END LOOP;

  -- Sends that end in the order they began need no search.
  IF failed || done || keep <> mine THEN
    lost := ARRAY(
      SELECT seq FROM unnest(failed || done || keep) AS seq WHERE seq NOT IN (SELECT unnest(mine)));
  END IF;
  IF cardinality(lost) > 0 THEN
    done := ARRAY(SELECT seq FROM unnest(done) AS seq WHERE seq NOT IN (SELECT unnest(lost)));
    keep := ARRAY(SELECT seq FROM unnest(keep) AS seq WHERE seq NOT IN (SELECT unnest(lost)));
  END IF;
  IF cardinality(keep) + cardinality(done) < cardinality(mine) THEN
    let_go := let_go || ARRAY(SELECT seq FROM unnest(mine) AS seq WHERE seq NOT IN (SELECT unnest(keep || done)));
  END IF;

  FOR place IN 1 .. cardinality(failed) LOOP
    CONTINUE WHEN failed[place] = ANY (lost);
    UPDATE @schema.softstate_outbox
    SET attempts = tries[place], last_error = decode(errors[place], 'hex'),
      is_dead = delays_ms[place] IS NULL,
      due_at = moment + coalesce(delays_ms[place], 0) * interval '1 millisecond'
    WHERE seq = failed[place];
  END LOOP;
  IF cardinality(let_go) > 0 THEN
    done := done || ARRAY(SELECT seq FROM @schema.softstate_outbox WHERE seq = ANY (let_go) AND id IS NULL);
  END IF;
  IF cardinality(done) > 0 THEN
    WITH removed AS (DELETE FROM @schema.softstate_outbox WHERE seq = ANY (done) RETURNING key)
    SELECT array_agg(key) INTO keys FROM removed WHERE key IS NOT NULL;
  END IF;

  WITH noted AS (
    DELETE FROM @schema.softstate_outbox_arrivals WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM @schema.softstate_outbox_arrivals
      WHERE namespace = space AND seq > after_arrival ORDER BY seq LIMIT ${ARRIVALS_STEP}
    )) RETURNING seq, key
  ) SELECT keys || array_agg(key), count(*), max(seq) INTO keys, arrived, last_arrival FROM noted;
  IF keys IS NOT NULL THEN PERFORM @schema.softstate_outbox_pass_turns(space, keys); END IF;

  moment := clock_timestamp();
  SELECT coalesce(array_agg(seq), '{}'), array_agg(ctid), max(due_at),
    count(*) = most OR max(bytes) >= most_bytes
  INTO taken, places, last_due, has_more FROM (
    SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
      SELECT ctid, seq, due_at, octet_length(body) AS size FROM @schema.softstate_outbox
      WHERE namespace = space AND has_turn AND NOT is_dead AND due_at <= moment
        AND (due_at, seq) > (after_due, after_seq) AND seq NOT IN (SELECT unnest(others || keep))
      ORDER BY due_at, seq LIMIT most
    ) AS due
  ) AS counted WHERE bytes - size < most_bytes;

  IF cardinality(keep) + cardinality(taken) = 0 THEN
    DELETE FROM @schema.softstate_outbox_leases WHERE sender = me;
  ELSIF cardinality(taken) > 0 OR cardinality(keep) < cardinality(mine)
    -- A slow send would otherwise cost a commit at every poll.
    OR my_expiry < expiry - lease_ms / 20 * interval '1 millisecond'
  THEN
    INSERT INTO @schema.softstate_outbox_leases (sender, expires_at, request, namespace, held, taken_from)
    VALUES (me, expiry, this_request, space, keep || taken, places)
    ON CONFLICT (sender) DO UPDATE
    SET expires_at = expiry, request = this_request, held = excluded.held, taken_from = places;
  END IF;
  RETURN json_build_object('lost', lost, 'hasMore', has_more IS TRUE OR arrived = ${ARRIVALS_STEP},
    'arrival', last_arrival, 'due', last_due, 'seq', taken[cardinality(taken)]);
END $body$`

/** A message in PostgreSQL's binary form of a row, which `readMessages` takes apart. */
export const PACKED_MESSAGE =
  'record_send(ROW(seq::float8, attempts, is_bytes, id, key, recipient, last_error, body))'

/**
 * What a request took. It is read after the commit, since a client may be slow to take so much. A row
 * that has moved meanwhile is left out, and the sender's next request lets go of it.
 */
const TAKEN = `(me uuid, this_request bigint) RETURNS text LANGUAGE plpgsql ${BY_INDEX} AS $body$
DECLARE
  mine bigint[];
  places tid[];
BEGIN
  SELECT held[cardinality(held) - cardinality(taken_from) + 1 :], taken_from INTO mine, places
  FROM @schema.softstate_outbox_leases WHERE sender = me AND request = this_request;
  RETURN (
    SELECT encode(string_agg(${PACKED_MESSAGE}, '')
      FILTER (WHERE id IS NOT NULL AND seq IN (SELECT unnest(mine))), 'hex')
    FROM @schema.softstate_outbox WHERE ctid = ANY (places)
  );
END $body$`

/** Answers with a digit for each id: 1 if it was stored. One that is held only loses its id. */
const REMOVE = `(space integer, ids text[]) RETURNS text LANGUAGE plpgsql ${BY_INDEX} AS $body$
DECLARE
  seqs bigint[] := ARRAY(
    SELECT (SELECT seq FROM @schema.softstate_outbox WHERE namespace = space AND id = decode(hex, 'hex'))
    FROM unnest(ids) AS hex
  );
  keys bytea[];
BEGIN
  WITH removed AS (
    DELETE FROM @schema.softstate_outbox WHERE seq = ANY (seqs) AND (key IS NULL OR seq NOT IN (
      SELECT unnest(held) FROM @schema.softstate_outbox_leases WHERE namespace = space
    )) RETURNING key
  ) SELECT array_agg(key) INTO keys FROM removed WHERE key IS NOT NULL;
  UPDATE @schema.softstate_outbox SET id = NULL, recipient = NULL, body = '' WHERE seq = ANY (seqs);
  IF keys IS NOT NULL THEN PERFORM @schema.softstate_outbox_pass_turns(space, keys); END IF;
  RETURN (SELECT string_agg((seq IS NOT NULL)::integer::text, '') FROM unnest(seqs) AS seq);
END $body$`

export const OUTBOX_FORMAT: Format = {
  version: 1,
  tables: [
    'softstate_outbox_format',
    'softstate_outbox_namespaces',
    'softstate_outbox',
    'softstate_outbox_arrivals',
    'softstate_outbox_leases',
  ],
  tableSteps: TABLE_STEPS,
  routines: {
    softstate_outbox_add: ADD,
    softstate_outbox_pass_turns: PASS_TURNS,
    softstate_outbox_exchange: EXCHANGE,
    softstate_outbox_taken: TAKEN,
    softstate_outbox_remove: REMOVE,
  },
  // The other tables can all be made anew from the messages and a namespace's name.
  refuseDamage: async () => {},
}

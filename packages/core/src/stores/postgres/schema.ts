// docs/postgres.md prints this as the migration, and a test holds the two equal.
//
// A claim is a function because that is one statement, which any ORM can send; because the server
// keeps its plans, which no client can arrange through PgBouncer; and because it can give up on a
// busy id without failing the transaction.
export const SCHEMA = `
CREATE TABLE softstate_format (version integer PRIMARY KEY);
INSERT INTO softstate_format VALUES (1);

CREATE TABLE softstate_namespaces (
  number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name text NOT NULL,
  settings jsonb NOT NULL DEFAULT '{}',
  EXCLUDE USING hash (name WITH =)
);

CREATE TABLE softstate_ids (
  expires_at timestamptz NOT NULL,
  namespace integer NOT NULL,
  id bytea NOT NULL,
  result bytea,
  fingerprint bytea,
  PRIMARY KEY (namespace, id)
);
CREATE INDEX softstate_ids_expiry ON softstate_ids (expires_at);

-- Gives a letter for each id: c(laimed), d(uplicate) or b(usy).
CREATE FUNCTION softstate_claim(
  space integer, hex_ids text[], life_ms float8, renews boolean, ordered boolean,
  OUT verdicts text, OUT hex_result text, OUT hex_fingerprint text
) LANGUAGE plpgsql
SET search_path FROM CURRENT SET lock_timeout = '100ms' SET enable_seqscan = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  expiry timestamptz := coalesce(moment + life_ms * interval '1 millisecond', 'infinity');
  added bytea[];
  asked record;
  stored softstate_ids;
  verdict text;
  stopped boolean := false;
BEGIN
  -- All at once, and sorted, so that overlapping batches queue and do not deadlock.
  BEGIN
    WITH inserted AS (
      INSERT INTO softstate_ids (expires_at, namespace, id)
      SELECT expiry, space, decode(hex, 'hex') FROM unnest(hex_ids) hex ORDER BY 3
      ON CONFLICT DO NOTHING RETURNING id
    ) SELECT array_agg(id) INTO added FROM inserted;
  EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
    PERFORM set_config('lock_timeout', '1ms', true);
  END;
  IF cardinality(added) = cardinality(hex_ids) THEN
    verdicts := repeat('c', cardinality(added));
    RETURN;
  END IF;

  -- Some id is handled, expired or busy.
  verdicts := '';
  FOR asked IN
    SELECT id, id IN (SELECT unnest(added)) AS is_added
    FROM unnest(hex_ids) WITH ORDINALITY AS given (hex, place), decode(hex, 'hex') id
    ORDER BY place
  LOOP
    verdict := 'b';
    IF asked.is_added AND stopped THEN
      DELETE FROM softstate_ids WHERE namespace = space AND id = asked.id;
    ELSIF asked.is_added THEN
      verdict := 'c';
    ELSE
      SELECT * INTO stored FROM softstate_ids WHERE namespace = space AND id = asked.id;
      IF stored.expires_at > moment THEN
        verdict := 'd';
        IF cardinality(hex_ids) = 1 THEN
          hex_result := encode(stored.result, 'hex');
          hex_fingerprint := encode(stored.fingerprint, 'hex');
        END IF;
        IF renews THEN
          UPDATE softstate_ids SET expires_at = greatest(expires_at, expiry)
          WHERE (namespace, id) = (
            SELECT namespace, id FROM softstate_ids
            WHERE namespace = space AND id = asked.id FOR UPDATE SKIP LOCKED
          );
        END IF;
      ELSIF NOT stopped THEN
        BEGIN
          INSERT INTO softstate_ids AS held VALUES (expiry, space, asked.id)
          ON CONFLICT (namespace, id) DO UPDATE
          SET expires_at = expiry, result = NULL, fingerprint = NULL
          WHERE held.expires_at <= moment;
          IF FOUND THEN verdict := 'c'; END IF;
        EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
          NULL;
        END;
      END IF;
    END IF;
    stopped := stopped OR (ordered AND verdict = 'b');
    verdicts := verdicts || verdict;
  END LOOP;
END $$;

CREATE FUNCTION softstate_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'A handler must not commit its own transaction';
END $$;
`

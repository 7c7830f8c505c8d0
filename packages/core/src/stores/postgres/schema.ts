// docs/messages/postgres.md prints this as the migration, and a test holds the two equal.
//
// A claim is a procedure because that is one statement, which any ORM can send; because the server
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

-- Answers with a letter for each id: c(laimed), d(uplicate) or b(usy). For a single duplicate,
-- its result and fingerprint follow, each after a comma, in hexadecimal or as a dash.
CREATE PROCEDURE softstate_claim(
  space integer, hex_ids text[], life_ms float8, renews boolean, ordered boolean, INOUT answer text
) LANGUAGE plpgsql
SET search_path FROM CURRENT SET lock_timeout = '100ms' SET enable_seqscan = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  expiry timestamptz := coalesce(moment + life_ms * interval '1 millisecond', 'infinity');
  added boolean[];
  place integer;
  hex_id text;
  asked bytea;
  stored record;
  verdict text;
  stopped boolean;
BEGIN
  BEGIN
    IF cardinality(hex_ids) = 1 THEN
      INSERT INTO softstate_ids VALUES (expiry, space, decode(hex_ids[1], 'hex'))
      ON CONFLICT DO NOTHING;
      IF FOUND THEN
        answer := 'c';
        RETURN;
      END IF;
    ELSE
      -- Sorted, so that overlapping batches queue and do not deadlock.
      WITH given AS (
        SELECT decode(hex, 'hex') AS id, number
        FROM unnest(hex_ids) WITH ORDINALITY AS list (hex, number)
      ), inserted AS (
        INSERT INTO softstate_ids SELECT expiry, space, id FROM given ORDER BY id
        ON CONFLICT DO NOTHING RETURNING id
      ) SELECT array_agg(id IN (TABLE inserted) ORDER BY number) INTO added FROM given;
    END IF;
  EXCEPTION WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
    -- Some id is busy. The loop takes the others one by one, and waits no more.
    SET LOCAL lock_timeout = '1ms';
  END;

  answer := '';
  place := 0;
  stopped := false;
  FOREACH hex_id IN ARRAY hex_ids LOOP
    place := place + 1;
    asked := decode(hex_id, 'hex');
    verdict := 'b';
    IF added[place] AND stopped THEN
      DELETE FROM softstate_ids WHERE namespace = space AND id = asked;
    ELSIF added[place] THEN
      verdict := 'c';
    ELSE
      SELECT * INTO stored FROM softstate_ids WHERE namespace = space AND id = asked;
      IF stored.expires_at > moment THEN
        verdict := 'd';
        IF cardinality(hex_ids) = 1 THEN
          verdict := concat_ws(',', 'd', coalesce(encode(stored.result, 'hex'), '-'),
            coalesce(encode(stored.fingerprint, 'hex'), '-'));
        END IF;
        IF renews THEN
          UPDATE softstate_ids SET expires_at = greatest(expires_at, expiry)
          WHERE (namespace, id) = (
            SELECT namespace, id FROM softstate_ids
            WHERE namespace = space AND id = asked FOR UPDATE SKIP LOCKED
          );
        END IF;
      ELSIF NOT stopped THEN
        BEGIN
          INSERT INTO softstate_ids AS held VALUES (expiry, space, asked)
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
    answer := answer || verdict;
  END LOOP;
END $$;

CREATE FUNCTION softstate_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'A handler must not commit its own transaction';
END $$;
`

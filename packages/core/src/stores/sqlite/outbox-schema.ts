// The Outbox's tables, which docs/reference/formats.md describes.
import type { Format } from './migrate.js'

/** A message that a sender may take once it is due. A query must repeat this to use the indexes. */
export const IS_READY = 'has_turn AND NOT is_dead AND holder IS NULL'

/** The body comes last, so that reading another column does not go through its pages. */
const MIGRATION = `SAVEPOINT softstate_migration;

CREATE TABLE IF NOT EXISTS softstate_outbox (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  namespace TEXT NOT NULL,
  id BLOB,
  key BLOB,
  recipient BLOB,
  has_turn INTEGER NOT NULL,
  is_dead INTEGER NOT NULL,
  holder INTEGER,
  added_at REAL NOT NULL,
  due_at REAL NOT NULL,
  timed_at REAL,
  attempts INTEGER NOT NULL,
  last_error TEXT,
  body BLOB NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS softstate_outbox_id ON softstate_outbox (namespace, id);
CREATE INDEX IF NOT EXISTS softstate_outbox_state ON softstate_outbox (namespace, is_dead)
  WHERE id IS NOT NULL;
CREATE INDEX IF NOT EXISTS softstate_outbox_key ON softstate_outbox (namespace, key)
  WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS softstate_outbox_recipient
  ON softstate_outbox (namespace, recipient, due_at) WHERE recipient IS NOT NULL;
CREATE INDEX IF NOT EXISTS softstate_outbox_due ON softstate_outbox (namespace, due_at)
  WHERE ${IS_READY};
CREATE INDEX IF NOT EXISTS softstate_outbox_timed ON softstate_outbox (namespace, timed_at)
  WHERE ${IS_READY};
CREATE INDEX IF NOT EXISTS softstate_outbox_holder ON softstate_outbox (holder)
  WHERE holder IS NOT NULL;

CREATE TABLE IF NOT EXISTS softstate_outbox_senders (
  number INTEGER PRIMARY KEY,
  namespace TEXT NOT NULL,
  sender TEXT NOT NULL,
  renewed_at REAL NOT NULL,
  lease_ms REAL NOT NULL
);

CREATE TABLE IF NOT EXISTS softstate_outbox_format (version INTEGER PRIMARY KEY);
INSERT INTO softstate_outbox_format SELECT 1
WHERE NOT EXISTS (SELECT 1 FROM softstate_outbox_format);

RELEASE softstate_migration;
`

export const OUTBOX_FORMAT: Format = {
  versionTable: 'softstate_outbox_format',
  tablesByVersion: [['softstate_outbox', 'softstate_outbox_senders']],
  migration: MIGRATION,
  shortcuts: {},
}

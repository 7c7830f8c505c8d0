// The Inbox's tables, which docs/reference/formats.md describes.
import type { Format } from './migrate.js'

const UNFINISHED =
  'unfinished INTEGER REFERENCES softstate_unfinished DEFERRABLE INITIALLY DEFERRED'

/**
 * SQLite's SQL has no conditions, so to suit every starting point this makes the table of version 1 if
 * that is missing, and copies from it. Dropping it stops the consumers that still use it.
 *
 * A savepoint is atomic both inside a migration tool's transaction and outside any.
 */
const MIGRATION = `SAVEPOINT softstate_migration;

CREATE TABLE IF NOT EXISTS softstate_seen (
  namespace INTEGER NOT NULL,
  id BLOB NOT NULL,
  kept_until REAL NOT NULL,
  result TEXT,
  fingerprint TEXT,
  seen_at REAL,
  ${UNFINISHED},
  PRIMARY KEY (namespace, id)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS softstate_unfinished (never INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS softstate_results (
  namespace INTEGER NOT NULL,
  id BLOB NOT NULL,
  result TEXT,
  bytes BLOB,
  PRIMARY KEY (namespace, id)
);
CREATE TABLE IF NOT EXISTS softstate_namespaces (
  number INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  settings TEXT NOT NULL DEFAULT '{}',
  swept_to BLOB NOT NULL DEFAULT x'00'
);
CREATE TABLE IF NOT EXISTS softstate_retentions (
  namespace INTEGER PRIMARY KEY,
  listed_from REAL NOT NULL,
  periods TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS softstate_ids (namespace, id, expires_at, result, fingerprint);
INSERT INTO softstate_seen (namespace, id, kept_until, result, fingerprint)
SELECT namespace, id, expires_at, result, fingerprint FROM softstate_ids;
DROP TABLE softstate_ids;

CREATE TABLE IF NOT EXISTS softstate_format (version INTEGER PRIMARY KEY);
DELETE FROM softstate_format WHERE version = 1;
INSERT INTO softstate_format SELECT 2 WHERE NOT EXISTS (SELECT 1 FROM softstate_format);

RELEASE softstate_migration;
`

/** None of these reads or writes a row. */
const FROM_VERSION_1 = `
ALTER TABLE softstate_ids RENAME TO softstate_seen;
ALTER TABLE softstate_seen RENAME COLUMN expires_at TO kept_until;
ALTER TABLE softstate_seen ADD COLUMN seen_at REAL;
ALTER TABLE softstate_seen ADD COLUMN ${UNFINISHED};
`

export const INBOX_FORMAT: Format = {
  versionTable: 'softstate_format',
  tablesByVersion: [
    ['softstate_ids', 'softstate_namespaces'],
    [
      'softstate_seen',
      'softstate_namespaces',
      'softstate_retentions',
      'softstate_results',
      'softstate_unfinished',
    ],
  ],
  migration: MIGRATION,
  shortcuts: { 1: FROM_VERSION_1 },
}

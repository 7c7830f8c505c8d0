import { expect, test } from 'vitest'
import { endsTransaction } from '../../packages/core/src/stores/sql/ends-transaction.js'

const BOTH = ['postgres', 'sqlite']

test.each([
  ['commit', BOTH],
  ['SELECT 1;END', BOTH],
  ['-- why\n/* not */ ROLLBACK /* to */ AND CHAIN', BOTH],
  ["SELECT 'it''s', \"a'b\", '\\'; ROLLBACK; SELECT ''", BOTH],
  ["SELECT $1, a$b$; PREPARE TRANSACTION 'a$b$'", BOTH],
  ['CREATE TRIGGER a AFTER INSERT ON b BEGIN SELECT 1; END; END', BOTH],
  ['/* /* */ */ ABORT', ['postgres']],
  ["SELECT E'\\'', $é$'$é$; COMMIT; SELECT ''", BOTH],
  ["SELECT E'\\''; COMMIT; SELECT ''", ['postgres']],
  ['SELECT $a$ $A$ $a$; COMMIT; SELECT $a$ $a$', BOTH],
  ['SELECT $$; COMMIT $$', ['sqlite']],
  ['/* /* */ ROLLBACK', ['sqlite']],
  ['SELECT `; END`', ['postgres']],
  ["SELECT '; COMMIT' -- ; ROLLBACK", []],
  ['ROLLBACK TO mine; ROLLBACK TRANSACTION /**/ TO SAVEPOINT mine', []],
  ['SELECT CASE WHEN a THEN 1 END; PREPARE commits AS SELECT 1', []],
  ['CREATE FUNCTION a() RETURNS int BEGIN ATOMIC SELECT 1; END', []],
])('%j ends a transaction on %j', (sql, dialects) => {
  expect(BOTH.filter((dialect) => endsTransaction(sql, dialect))).toEqual(dialects)
})

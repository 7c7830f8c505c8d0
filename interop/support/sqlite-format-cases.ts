import { expect, test } from 'vitest'
import { sqliteMigration } from '../../src/stores/sqlite.js'
import { DAY_MS, expectFixture, fixtureSql, named, nothing, refuse } from './sql.js'
import { column, open, openOutbox } from './sqlite.js'

const BILLING = { namespace: 'billing.eu' }

/** The claim of the last release, which has no other way to call an id new. */
const CLAIM_OF_VERSION_1 = `INSERT INTO softstate_ids (namespace, id, expires_at)
  VALUES (2, ?, ?) ON CONFLICT (namespace, id) DO UPDATE
  SET expires_at = excluded.expires_at, result = NULL, fingerprint = NULL
  WHERE expires_at BETWEEN ? AND ?`

const tablesOf = (database) =>
  column(database, "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'softstate%'")

const shapeOf = (database) =>
  column(
    database,
    `SELECT json_array(tables.name, columns.name, columns.type, "notnull", dflt_value, pk, "table")
    FROM sqlite_master AS tables JOIN pragma_table_info(tables.name) AS columns
    LEFT JOIN pragma_foreign_key_list(tables.name) ON "from" = columns.name ORDER BY tables.name, cid`,
  )

export function formatCases({ newLedger, inChild }) {
  function ledgerOf(fixture) {
    const ledger = newLedger()
    if (fixture) ledger.database.exec(fixtureSql(fixture))
    return ledger
  }

  const WAYS = [
    [
      'open',
      (database) => Promise.all([open(database, { namespace: 'another' }), openOutbox(database)]),
    ],
    ['the SQL', (database) => database.exec(sqliteMigration())],
    ['the SQL in a transaction', (database) => database.exec(`BEGIN; ${sqliteMigration()} COMMIT`)],
  ]

  test.each(['sqlite-v1', 'sqlite-v2'])('%s opens whole', async (fixture) => {
    await expectFixture(await open(ledgerOf(fixture).database, BILLING))
  })

  test('a long result and a raised retention of format 2 are understood', async () => {
    const { database } = ledgerOf('sqlite-v2')
    const inbox = await open(database, { namespace: 'raised', now: () => Date.UTC(2027, 0, 5) })
    expect(await inbox.once('long', refuse)).toBe('x'.repeat(600))
  })

  test.each(WAYS)(
    '%s makes the same tables from any version, and may be followed by the SQL',
    async (_, migrate) => {
      const latest = ledgerOf('sqlite-v2').database
      latest.exec(fixtureSql('sqlite-outbox-v1'))
      const expected = shapeOf(latest)
      for (const fixture of [undefined, 'sqlite-v1', 'sqlite-v2']) {
        const { database } = ledgerOf(fixture)
        await migrate(database)
        expect(shapeOf(database)).toEqual(expected)
        database.exec(sqliteMigration())
        const inbox = await open(database, { ...BILLING, migrate: false })
        if (fixture) await expectFixture(inbox)
        await expect(inbox.receive('a', () => database.prepare('COMMIT').run())).rejects.toThrow(
          'FOREIGN KEY',
        )
      }
    },
  )

  test.each(WAYS)(
    'after %s, a running consumer of format 1 can claim nothing',
    async (_, migrate) => {
      const { database, connect } = ledgerOf('sqlite-v1')
      const claim = connect().prepare(CLAIM_OF_VERSION_1)
      expect(claim.run(Buffer.from('sbefore'), Infinity, 0, 1).changes).toBe(1)
      await migrate(database)
      expect(() => claim.run(Buffer.from('safter'), Infinity, 0, 1)).toThrow('no such table')
      expect(await (await open(database, BILLING)).receive('before', refuse)).toBe('duplicate')
    },
  )

  test.each([
    [undefined, 7],
    [30 * DAY_MS, 30],
  ])(
    'an id of format 1, first opened with retention %s, lives %d days',
    async (retentionMs, days) => {
      const { database } = ledgerOf('sqlite-v1')
      let nowMs = Date.now()
      database.exec(`INSERT INTO softstate_namespaces (name) VALUES ('app');
      INSERT INTO softstate_ids VALUES (3, CAST('sa' AS BLOB), ${nowMs + 7 * DAY_MS}, NULL, NULL)`)
      const inbox = await open(database, { retentionMs, now: () => nowMs })
      nowMs += days * DAY_MS - 1
      expect(await inbox.has('a')).toBe(true)
      nowMs += 1
      expect(await inbox.has('a')).toBe(false)
    },
  )

  test.each(['DELETE', 'WAL'])(
    'a migration that is killed changes nothing, in mode %s',
    async (mode) => {
      const { database, file } = ledgerOf('sqlite-v1')
      database.exec(`PRAGMA journal_mode = ${mode}`)
      const before = shapeOf(database)
      const dieAfterMigrating = `const exec = database.exec.bind(database)
      database.exec = (sql) => {
        exec(sql)
        if (sql.includes('DROP TABLE')) process.kill(process.pid, 'SIGKILL')
      }`
      await expect(inChild(file, '', dieAfterMigrating)).rejects.toMatchObject({
        signal: 'SIGKILL',
      })
      expect(shapeOf(database)).toEqual(before)
      await Promise.all([1, 2, 3].map(() => inChild(file, '')))
      await expectFixture(await open(database, BILLING))
    },
  )

  test.each([undefined, 'sqlite-v1'])('migrate: false changes no table of %s', async (fixture) => {
    const { database } = ledgerOf(fixture)
    const before = shapeOf(database)
    await expect(open(database, { migrate: false })).rejects.toMatchObject(
      named('StoreVersionError', /sqliteMigration/),
    )
    expect(shapeOf(database)).toEqual(before)
  })

  test.each([
    ['sqlite-v1', 'DELETE FROM'],
    ['sqlite-v2', 'DELETE FROM'],
    ['sqlite-v2', 'DROP TABLE'],
  ])('%s opens after %s every table', async (fixture, verb) => {
    const { database } = ledgerOf(fixture)
    for (const table of tablesOf(database)) database.exec(`${verb} ${table}`)
    expect(await (await open(database, BILLING)).receive('order-1', nothing)).toBe('handled')
  })

  test('tables emptied under an open Inbox do not give its ids to another namespace', async () => {
    const { database } = newLedger()
    const first = await open(database)
    for (const table of tablesOf(database)) database.exec(`DELETE FROM ${table}`)
    const second = await open(database, { namespace: 'second' })
    for (const inbox of [first, second]) expect(await inbox.receive('a', nothing)).toBe('handled')
    await first.reconfigure({ retentionMs: DAY_MS })
    expect(await (await open(database)).receive('a', refuse)).toBe('duplicate')
  })

  test.each([
    ['UPDATE softstate_format SET version = 3', 'StoreVersionError', /upgrade/],
    ['DROP TABLE softstate_format', 'StoreDamagedError', /softstate_format is missing.*Restore/],
    ['DELETE FROM softstate_format', 'StoreDamagedError', /softstate_format has lost.*Restore/],
    ['DROP TABLE softstate_seen', 'StoreDamagedError', /softstate_seen is missing.*Restore/],
    ['DELETE FROM softstate_namespaces', 'StoreDamagedError', /softstate_namespaces has lost/],
    ["UPDATE softstate_namespaces SET settings = '{'", 'StoreDamagedError', /settings/],
    ["UPDATE softstate_retentions SET periods = '{'", 'StoreDamagedError', /periods/],
  ])('the tables are refused, and left alone, after %s', async (damage, name, message) => {
    const { database } = ledgerOf('sqlite-v2')
    database.exec(damage)
    const settings = () => column(database, 'SELECT settings FROM softstate_namespaces')
    const before = settings()
    await expect(open(database, { ...BILLING, retentionMs: 5 })).rejects.toMatchObject(
      named(name, message),
    )
    expect(settings()).toEqual(before)
  })
}

import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, onTestFinished, test, vi } from 'vitest'
import { sqliteMigration, sqliteStore } from '../../src/stores/sqlite.js'
import { DAY_MS, expectDeadLetters, fixtureSql, named, numbered } from './sql.js'
import { column, open, openOutbox, rowsOf, write } from './sqlite.js'

const PATIENT = { timeout: 20_000 }
const pendingIds = async (outbox) => (await outbox.list({ state: 'pending' })).map(({ id }) => id)

async function drain(outbox) {
  const sent = []
  const sender = outbox.deliver((message) => sent.push(message))
  await vi.waitFor(async () => expect((await outbox.stats()).pending).toBe(0), PATIENT)
  await sender.stop()
  return sent
}

/** What is particular to an Outbox on SQLite. */
export function sqliteOutboxCases({ newLedger, inChild }) {
  test('add writes and throws synchronously in a handler, and shares its fate', async () => {
    const { database } = newLedger()
    const [inbox, outbox] = [await open(database), await openOutbox(database)]
    let kept: unknown
    await inbox.receive('a', ({ transaction }) => {
      kept = transaction
      expect(outbox.add({ id: 'kept', body: 1 }, { transaction })).toBe('kept')
    })
    const addThenFail = ({ transaction }) => {
      write(transaction, 'b')
      outbox.add([{ body: 1 }, { body: 2 }], { transaction })
      outbox.add({ body: new Map() }, { transaction })
    }
    await expect(inbox.receive('b', addThenFail)).rejects.toThrow(/Map/)
    await expect(
      inbox.receive('c', () => outbox.add({ body: 1 }, { transaction: kept })),
    ).rejects.toMatchObject(named('TransactionEndedError'))
    expect([await pendingIds(outbox), rowsOf(database)]).toEqual([['kept'], []])
  })

  test('a transaction may be the user’s own, on any connection, but must have begun', async () => {
    const { database, connect } = newLedger()
    const outbox = await openOutbox(database)
    for (const [id, transaction] of Object.entries({ same: database, other: connect() })) {
      expect(() => outbox.add({ body: 1 }, { transaction })).toThrow(TypeError)
      for (const ending of ['ROLLBACK', 'COMMIT']) {
        transaction.exec('BEGIN')
        outbox.add({ id: `${id} ${ending}`, body: 1 }, { transaction })
        transaction.exec(ending)
      }
    }
    await expect(outbox.add({ body: 1 }, { transaction: { query() {} } })).rejects.toThrow(
      TypeError,
    )
    expect(await pendingIds(outbox)).toEqual(['same COMMIT', 'other COMMIT'])
  })

  test('an add that fails halfway leaves nothing in a transaction that goes on', async () => {
    const { database } = newLedger()
    const outbox = await openOutbox(database)
    database.exec(`CREATE TRIGGER full BEFORE INSERT ON softstate_outbox WHEN new.body = '2'
      BEGIN SELECT raise(ABORT, 'no room'); END; BEGIN`)
    write(database, 'mine')
    expect(() => outbox.add([{ body: 1 }, { body: 2 }], { transaction: database })).toThrow(
      'no room',
    )
    database.exec('COMMIT')
    expect([await pendingIds(outbox), rowsOf(database)]).toEqual([[], ['mine']])
  })

  test('other calls, and a sender, wait for a transaction that is open on the connection', async () => {
    const { database } = newLedger()
    const outbox = await openOutbox(database)
    const [send, onError] = [vi.fn(), vi.fn()]
    outbox.deliver(send, { onError })
    database.exec('BEGIN')
    outbox.add({ id: 'undone', body: 1 }, { transaction: database })
    const calls = Promise.all([pendingIds(outbox), outbox.add({ id: 'apart', body: 1 })])
    await nextTurn()
    database.exec('ROLLBACK')
    expect(await calls).toEqual([[], 'apart'])
    await vi.waitFor(() => expect(send).toHaveBeenCalled(), PATIENT)
    expect([send.mock.calls.map(([{ id }]) => id), onError.mock.calls]).toEqual([['apart'], []])
  })

  async function bareStore() {
    vi.useFakeTimers({ toFake: ['Date'] })
    onTestFinished(() => void vi.useRealTimers())
    const { database, connect } = newLedger()
    database.exec('PRAGMA journal_mode = WAL')
    const store = await sqliteStore(database, { namespace: 'app' }).openOutbox()
    const idle = { leaseMs: 20_000, done: [], failed: [], keep: [], limit: 10 }
    const take = async (sender) =>
      (await store.exchange({ ...idle, sender })).taken.map(({ id }) => id)
    return { outbox: await openOutbox(database), take, connect }
  }

  test('an idle sender does not ask for the write lock', async () => {
    const { outbox, take, connect } = await bareStore()
    await outbox.add({ body: 1, delayMs: DAY_MS })
    connect().exec('BEGIN IMMEDIATE')
    expect(await take('one')).toEqual([])
  })

  test('a clock that is set back strands nothing, and cuts no lease or delay short', async () => {
    const { outbox, take } = await bareStore()
    await outbox.add({ id: 'held', body: 1 })
    expect(await take('killed')).toEqual(['held'])
    await outbox.add([
      { id: 'due', body: 1 },
      { id: 'delayed', body: 1, delayMs: DAY_MS },
    ])
    vi.setSystemTime(Date.now() - DAY_MS)
    expect(await take('next')).toEqual(['due'])
    vi.setSystemTime(Date.now() + 20_000)
    expect(await take('next')).toEqual(['held', 'due'])
  })

  test('three processes send each message once, and a key’s in order', async () => {
    const { database, file } = newLedger()
    database.exec('PRAGMA journal_mode = WAL')
    const outbox = await openOutbox(database)
    const ids = numbered(300)
    const code = `database.exec('PRAGMA synchronous = OFF; PRAGMA busy_timeout = 20000')
      const outbox = await Outbox.open({ store: sqliteStore(database, { namespace: 'app' }) })
      const pause = () => new Promise((resolve) => setTimeout(resolve, 5))
      const note = (row) => inbox.receive(row, () => write(row))
      async function untilAllSend() {
        await note('sending ' + process.pid)
        while (database.prepare('SELECT 1 FROM ledger').all().length < 3) await pause()
      }
      let allSend
      outbox.deliver(async ({ id, key }) => {
        await (allSend ??= untilAllSend())
        await pause()
        write([key, id, process.pid].join(' '))
      }, { concurrency: 2 })
      while ((await outbox.stats()).pending > 0) await pause()
      await outbox.close()`
    await outbox.add(ids.map((id, at) => ({ id, key: `k${at % 30}`, body: at })))
    await Promise.all([1, 2, 3].map(() => inChild(file, code)))
    const sends = column(
      database,
      "SELECT entry FROM ledger WHERE entry LIKE 'k%' ORDER BY rowid",
    ).map((entry) => entry.split(' '))
    for (let key = 0; key < 30; key++) {
      const sent = sends.filter(([each]) => each === `k${key}`).map(([, id]) => id)
      expect(sent).toEqual(ids.filter((_, at) => at % 30 === key))
    }
    expect(new Set(sends.map(([, , pid]) => pid)).size).toBe(3)
  })

  test('a connection that gives integers as BigInt works the same', async () => {
    const { connect } = newLedger()
    const database = connect({ readBigInts: true })
    database.defaultSafeIntegers?.()
    const outbox = await openOutbox(database, { namespace: "it's" })
    await outbox.add(numbered(2).map((id) => ({ id, key: 'k', body: new Uint8Array() })))
    expect(await drain(outbox)).toMatchObject(
      numbered(2).map((id) => ({ id, attempts: 0, body: new Uint8Array() })),
    )
  })

  test('dead letters of format 1 open whole', async () => {
    const { database } = newLedger()
    database.exec(fixtureSql('sqlite-outbox-v1') + fixtureSql('dead-letters-v1', 'sqlite.sql'))
    await expectDeadLetters(await openOutbox(database, { namespace: 'dead', migrate: false }))
  })

  test('format 1 opens whole', async () => {
    const { database } = newLedger()
    database.exec(fixtureSql('sqlite-outbox-v1'))
    const outbox = await openOutbox(database, { namespace: 'orders.eu', migrate: false })
    expect(await outbox.list({ state: 'dead' })).toEqual([
      { id: 'dead', key: 'd', body: null, attempts: 3, lastError: 'refused' },
    ])
    expect(await outbox.sendNow('later')).toBe(1)
    const sent = await drain(outbox)
    expect(sent.filter(({ key }) => key === 'k').map(({ id }) => id)).toEqual(['held', 'second'])
    expect(sent.filter(({ key }) => key !== 'k').sort((a, b) => (a.id < b.id ? -1 : 1))).toEqual([
      { id: 'a\0é', key: '\ud800', body: Uint8Array.of(0, 255), attempts: 0 },
      { id: 'after-removed', key: 'r', body: 2, attempts: 0 },
      { id: 'delayed', to: 'later', body: { text: '\0\ud800' }, attempts: 0 },
    ])
    expect(await pendingIds(await openOutbox(database, { namespace: 'other' }))).toEqual(['held'])
  })

  test('migrate: false waits for the SQL, and a later format is refused', async () => {
    const { database } = newLedger()
    await expect(openOutbox(database, { migrate: false })).rejects.toMatchObject(
      named('StoreVersionError', /sqliteMigration/),
    )
    database.exec(sqliteMigration())
    await (await openOutbox(database, { migrate: false })).add({ id: 'a', body: 1 })
    database.exec(sqliteMigration())
    expect(await pendingIds(await openOutbox(database))).toEqual(['a'])
    database.exec('UPDATE softstate_outbox_format SET version = 2')
    await expect(openOutbox(database)).rejects.toMatchObject(named('StoreVersionError', /upgrade/))
  })
}

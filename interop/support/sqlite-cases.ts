import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../../src/index.js'
import { storeContract } from '../../src/stores/contract.js'
import { sqliteStore } from '../../src/stores/sqlite.js'
import { temporaryFolder } from '../../test/support/temporary-folder.js'
import { ROOT, run } from './project.js'
import {
  DAY_MS,
  expectFixture,
  fixtureSql,
  named,
  nothing,
  numbered,
  refuse,
  SQL_TRAITS,
} from './sql.js'

const write = (database, row) => database.prepare('INSERT INTO ledger VALUES (?)').run(row)
const column = (database, sql) =>
  database
    .prepare(sql)
    .all()
    .map((row) => Object.values(row)[0])
const rowsOf = (database) => column(database, 'SELECT entry FROM ledger ORDER BY 1')
const open = (database, { namespace = 'app', ...config } = {}) =>
  Inbox.open({ ...config, store: sqliteStore(database, { namespace }) })

function swallow(work) {
  try {
    work()
  } catch {}
}

/** The same tests for either driver. `importLine` gives a child process the same `Database`. */
export function sqliteCases(Database, importLine) {
  function newLedger() {
    const file = join(temporaryFolder(), 'app.db')
    const connect = () => {
      const database = new Database(file)
      database.exec('PRAGMA synchronous = OFF')
      onTestFinished(() => swallow(() => database.close()))
      return database
    }
    const database = connect()
    database.exec('CREATE TABLE ledger (entry TEXT)')
    return { database, connect, file }
  }

  function inChild(file, code) {
    const program = `${importLine}
      import { Inbox } from '../dist/index.js'
      import { sqliteStore } from '../dist/stores/sqlite.js'
      const database = new Database(${JSON.stringify(file)})
      const inbox = await Inbox.open({ store: sqliteStore(database, { namespace: 'app' }) })
      const write = (row) => database.prepare('INSERT INTO ledger VALUES (?)').run(row)
      ${code}`
    return run(join(ROOT, 'interop'), process.execPath, '--input-type=module', '--eval', program)
  }

  describe('the contract', () => {
    const setUp = () => {
      const { database, connect } = newLedger()
      return {
        store: (namespace) => sqliteStore(connect(), { namespace }),
        writeRow: write,
        readRows: () => rowsOf(database),
      }
    }
    for (const each of storeContract(setUp, { ...SQL_TRAITS, isSynchronous: true })) {
      test(each.name, each.run)
    }
  })

  test.each([
    ['commits', (database) => database.exec('COMMIT')],
    ['rolls back', (database) => database.exec('ROLLBACK')],
    ['rolls back, and begins again', (database) => database.exec('ROLLBACK; BEGIN')],
    ['commits by a statement', (database) => database.prepare('COMMIT').run()],
    [
      'rolls back and writes in one text',
      (database) => swallow(() => database.exec("ROLLBACK; INSERT INTO ledger VALUES ('outside')")),
    ],
    [
      'rolls back, and runs a statement that it had prepared',
      (database) => {
        const insert = database.prepare("INSERT INTO ledger VALUES ('outside')")
        database.prepare('ROLLBACK').run()
        insert.run()
      },
    ],
    [
      'swallows an error that rolled back, and writes on',
      (database) => {
        swallow(() => database.exec('INSERT OR ROLLBACK INTO softstate_format VALUES (1)'))
        write(database, 'outside')
      },
    ],
  ])('a handler that %s leaves nothing, and can be retried', async (_, misbehave) => {
    const { database } = newLedger()
    const inbox = await open(database)
    const call = inbox.receive('a', ({ transaction }) => {
      write(transaction, 'first')
      misbehave(transaction)
    })
    await expect(call).rejects.toThrow(/ended its own transaction|FOREIGN KEY/)
    expect(await inbox.receive('a', () => write(database, 'retry'))).toBe('handled')
    expect(rowsOf(database)).toEqual(['retry'])
  })

  test.each(['COMMIT', 'ROLLBACK; BEGIN'])(
    'a handler that sends %s past its transaction leaves nothing',
    async (sql) => {
      const { database } = newLedger()
      const inbox = await open(database)
      const call = inbox.receive('a', () => [database.exec(sql), write(database, 'after')])
      await expect(call).rejects.toThrow(/ended its own transaction|FOREIGN KEY/)
      expect([await inbox.has('a'), rowsOf(database)]).toEqual([false, []])
    },
  )

  test('a handler may keep its statement for later messages', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    let insert: { run(row: string): unknown }
    for (const id of 'ab') {
      await inbox.receive(id, ({ transaction }) => {
        insert ??= transaction.prepare('INSERT INTO ledger VALUES (?)')
        insert.run(id)
      })
    }
    expect(rowsOf(database)).toEqual(['a', 'b'])
  })

  test('a handler that returns a promise is rolled back, and cannot write later', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    let late: unknown
    const call = inbox.receive('a', ({ transaction }) => {
      write(transaction, 'early')
      late = Promise.resolve().then(() => write(transaction, 'late'))
      return late
    })
    await expect(call).rejects.toThrow(/synchronous/)
    await expect(late).rejects.toMatchObject(named('TransactionEndedError'))
    expect([await inbox.has('a'), rowsOf(database)]).toEqual([false, []])
  })

  test('a handler that overruns its deadline is rolled back', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    const slow = () => {
      write(database, 'slow')
      for (const endMs = performance.now() + 60; performance.now() < endMs; );
    }
    await expect(inbox.receive('a', slow, { timeoutMs: 50 })).rejects.toMatchObject(
      named('TimeoutError'),
    )
    expect([await inbox.has('a'), rowsOf(database)]).toEqual([false, []])
  })

  test('other code on the connection is not undone with a message', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    const call = inbox.receive('a', () => {
      queueMicrotask(() => write(database, 'queued'))
      refuse()
    })
    write(database, 'next')
    await expect(call).rejects.toThrow('refused')
    expect(rowsOf(database)).toEqual(['next', 'queued'])
  })

  test('a transaction that other code began is neither joined nor ended', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    database.exec('BEGIN')
    write(database, 'theirs')
    for (const call of [
      () => inbox.receive('a', refuse),
      () => inbox.forget('a'),
      () => open(database),
    ]) {
      await expect(call()).rejects.toMatchObject(named('StoreFailedError', /other code began/))
    }
    database.exec('COMMIT')
    expect(rowsOf(database)).toEqual(['theirs'])
  })

  test('while another connection keeps the write lock, an id is busy', async () => {
    const { database, connect } = newLedger()
    database.exec('PRAGMA busy_timeout = 1')
    const inbox = await open(database)
    const other = connect()
    other.exec('BEGIN IMMEDIATE')
    expect(await inbox.receive('a', refuse)).toBe('busy')
    const waiting = inbox.receive('a', nothing, { waitMs: 20_000 })
    other.exec('COMMIT')
    expect(await waiting).toBe('handled')
  })

  test('a full disk and a closed database are failures of the store', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    database.exec('PRAGMA max_page_count = 1')
    await expect(inbox.receiveBatch(numbered(5000), refuse)).rejects.toMatchObject(
      named('StoreFailedError', /full/),
    )
    database.exec('PRAGMA max_page_count = 100000')
    expect(await inbox.receive('m0', nothing)).toBe('handled')
    database.close()
    await expect(inbox.receive('m0', refuse)).rejects.toMatchObject(named('StoreFailedError'))
  })

  test.each(['DELETE', 'WAL'])(
    'four processes apply each id once, with journal_mode %s',
    async (mode) => {
      const { database, file } = newLedger()
      database.exec(`PRAGMA journal_mode = ${mode}`)
      const consume = `for (let at = 0; at < 200; at++) {
      await inbox.receive('m' + at, () => write('m' + at), { waitMs: 60_000 })
    }`
      await Promise.all([1, 2, 3, 4].map(() => inChild(file, consume)))
      expect(rowsOf(database)).toEqual(numbered(200).sort())
    },
  )

  test('a process that is killed in its handler leaves nothing, and holds nothing', async () => {
    const { database, file } = newLedger()
    const dying = `await inbox.receive('a', () => write('a'))
      await inbox.receive('b', () => [write('b'), process.kill(process.pid, 'SIGKILL')])`
    await expect(inChild(file, dying)).rejects.toMatchObject({ signal: 'SIGKILL' })
    const inbox = await open(database)
    expect(await inbox.receiveBatch(['a', 'b'], nothing)).toEqual(['duplicate', 'handled'])
    expect(rowsOf(database)).toEqual(['a'])
  })

  test('ids expire after seven days, and are removed a step at a time', async () => {
    const { database } = newLedger()
    let nowMs = Date.now()
    const now = () => nowMs
    const count = () => column(database, 'SELECT count(*) FROM softstate_ids')[0]
    await (await open(database, { now })).receiveBatch(numbered(2500), nothing)
    nowMs += 7 * DAY_MS
    const inbox = await open(database, { now })
    const counts = []
    for (const id of 'abcd') counts.push(await inbox.receive(id, nothing).then(count))
    expect(counts).toEqual([1501, 502, 3, 4])
  })

  test('a clock that is set forward expires no id', async () => {
    const inbox = await open(newLedger().database)
    await inbox.receive('a', nothing)
    const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 30 * DAY_MS)
    onTestFinished(() => clock.mockRestore())
    await expect(inbox.receive('b', refuse)).rejects.toThrow('refused')
    expect(await inbox.receive('a', refuse)).toBe('duplicate')
  })

  test('a step is stored at close, for the ids of other processes too', async () => {
    const { database, connect } = newLedger()
    const [idle, other] = [await open(database), await open(connect())]
    const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 1000)
    const steadyClock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 1000)
    onTestFinished(() => void vi.restoreAllMocks())
    await other.receive('a', nothing)
    clock.mockReturnValue(Date.now() + 30 * DAY_MS)
    steadyClock.mockReturnValue(performance.now() + 1000)
    await idle.close()
    expect(await (await open(database)).has('a')).toBe(true)
  })

  test('ids that were stamped in 1970 stay when the clock is set between runs', async () => {
    const { database } = newLedger()
    const openAt = (nowMs) => open(database, { now: () => nowMs })
    const todayMs = Date.now()
    await (await openAt(5000)).receive('a', nothing)
    expect(await (await openAt(todayMs)).has('a')).toBe(true)
    expect(await (await openAt(todayMs)).receive('a', refuse)).toBe('duplicate')
    expect(await (await openAt(todayMs + 7 * DAY_MS)).has('a')).toBe(false)
  })

  test('short runs get round to expired ids that lie behind many live ones', async () => {
    const { database } = newLedger()
    let nowMs = Date.now()
    const openNow = () => open(database, { now: () => nowMs })
    await (await openNow()).receiveBatch(numbered(10, 'z'), nothing)
    nowMs += DAY_MS
    await (await openNow()).receiveBatch(numbered(2500), nothing)
    nowMs += 6 * DAY_MS
    for (let run = 0; run < 3; run++) await (await openNow()).receive('m0', refuse)
    expect(column(database, 'SELECT count(*) FROM softstate_ids')).toEqual([2500])
  })

  test.each([
    ['in order', (number) => `${number}`.padStart(6, '0')],
    ['scattered', (number) => `${(number * 7919) % 100_003}`],
  ])('expiry keeps up with ids that come %s', async (_, idOf) => {
    const { database } = newLedger()
    let nowMs = Date.now()
    const inbox = await open(database, { retentionMs: 50, now: () => nowMs })
    let mostRows = 0
    for (let first = 0; first < 40_000; first += 200, nowMs++) {
      const ids = Array.from({ length: 200 }, (_, at) => idOf(first + at))
      await inbox.receiveBatch(ids, nothing)
      mostRows = Math.max(mostRows, column(database, 'SELECT count(*) FROM softstate_ids')[0])
    }
    expect(mostRows).toBeGreaterThanOrEqual(10_000)
    expect(mostRows).toBeLessThan(12_000)
  })

  test('format 1 opens whole', async () => {
    const { database } = newLedger()
    database.exec(fixtureSql('sqlite-v1'))
    await expectFixture(await open(database, { namespace: 'billing.eu' }))
  })

  test.each([
    ['UPDATE softstate_format SET version = 2', 'StoreVersionError'],
    ['DROP TABLE softstate_format', 'StoreDamagedError'],
    ['DROP TABLE softstate_ids', 'StoreDamagedError'],
    ["UPDATE softstate_namespaces SET settings = '{'", 'StoreDamagedError'],
  ])('the tables are refused, and left alone, after %s', async (damage, name) => {
    const { database } = newLedger()
    await open(database)
    database.exec(damage)
    const settings = () => column(database, 'SELECT settings FROM softstate_namespaces')
    const before = settings()
    await expect(open(database, { retentionMs: 5 })).rejects.toMatchObject({ name })
    expect(settings()).toEqual(before)
  })

  test('bad arguments are refused by name', () => {
    const { database, file } = newLedger()
    expect(() => sqliteStore(file, { namespace: 'a' })).toThrow(/database must have/)
    expect(() => sqliteStore(database)).toThrow(/namespace/)
    expect(() => sqliteStore(database, { namespace: 'a', table: 'b' })).toThrow(/table/)
  })
}

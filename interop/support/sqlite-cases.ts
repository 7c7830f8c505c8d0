import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { storeContract } from '../../src/stores/contract.js'
import { sqliteStore } from '../../src/stores/sqlite.js'
import { messagesOf } from '../../test/inbox/sources.js'
import { outboxCases } from '../../test/outbox/cases.js'
import { DAY_MS, named, nothing, numbered, refuse, SQL_TRAITS } from './sql.js'
import { column, onDriver, open, rowsOf, swallow, write } from './sqlite.js'
import { formatCases } from './sqlite-format-cases.js'
import { lockCases } from './sqlite-lock-cases.js'
import { sqliteOutboxCases } from './sqlite-outbox-cases.js'

/** The same tests for either driver. */
export function sqliteCases(Database, importLine) {
  const driver = onDriver(Database, importLine)
  const { newLedger, inChild } = driver

  describe('locks', () => lockCases(driver))
  describe('the Outbox', () => sqliteOutboxCases(driver))

  describe('the Outbox’s contract', () => {
    let ledger: ReturnType<typeof newLedger> | undefined
    function current() {
      if (ledger) return ledger
      ledger = newLedger()
      ledger.database.exec('PRAGMA journal_mode = WAL')
      onTestFinished(() => {
        ledger = undefined
      })
      return ledger
    }
    outboxCases({
      store: (namespace) => sqliteStore(current().connect(), { namespace }),
      isSynchronous: true,
      transact(work) {
        const { database } = current()
        database.exec('BEGIN IMMEDIATE')
        try {
          work(database)
          database.exec('COMMIT')
        } catch (error) {
          database.exec('ROLLBACK')
          throw error
        }
      },
    })
  })

  describe('formats', () => formatCases(driver))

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
        swallow(() => database.exec('INSERT OR ROLLBACK INTO softstate_format VALUES (2)'))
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

  test.each(['COMMIT', 'ROLLBACK', 'ROLLBACK; BEGIN'])(
    'a handler that sends %s past its transaction leaves nothing',
    async (sql) => {
      const { database } = newLedger()
      const inbox = await open(database)
      const call = inbox.receive('a', () => [database.exec(sql), write(database, 'after')])
      await expect(call).rejects.toThrow(/ended its own transaction|FOREIGN KEY/)
      expect([await inbox.has('a'), rowsOf(database)]).toEqual([false, []])
    },
  )

  test('after an error that rolled back, a statement from before the handler writes nothing', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    const clash = database.prepare('INSERT OR ROLLBACK INTO softstate_format VALUES (2)')
    const insert = database.prepare("INSERT INTO ledger VALUES ('outside')")
    const methods = [insert.run, database.exec]
    const call = inbox.receive('a', () => [swallow(() => clash.run()), insert.run()])
    await expect(call).rejects.toMatchObject(named('TransactionEndedError'))
    expect([rowsOf(database), insert.run, database.exec]).toEqual([[], ...methods])
  })

  test.each([
    ['the write', (clash) => () => clash.run()],
    ['both', (clash) => clash.run.bind(clash)],
    ['both, with a read', (clash) => clash.all.bind(clash)],
  ])('nor does it with methods that were bound before the Inbox opened: %s', async (_, bind) => {
    const { database } = newLedger()
    database.exec('CREATE TABLE taken (id PRIMARY KEY); INSERT INTO taken VALUES (1)')
    const clash = bind(database.prepare('INSERT OR ROLLBACK INTO taken VALUES (1) RETURNING id'))
    const statement = database.prepare('INSERT INTO ledger VALUES (?)')
    const insert = statement.run.bind(statement)
    const inbox = await open(database)
    const handler = () => [1, 2].map(() => [swallow(clash), insert('outside')])
    const call = inbox.receive('a', handler)
    await expect(call).rejects.toMatchObject(named('TransactionEndedError'))
    expect(await inbox.receive('a', () => insert('retry'))).toBe('handled')
    expect(rowsOf(database)).toEqual(['retry'])
  })

  describe('with statements from before the handler', () => {
    async function start() {
      const { database } = newLedger()
      const bound = (sql) => {
        const statement = database.prepare(sql)
        return statement.run.bind(statement)
      }
      return {
        database,
        prepared: database.prepare('ROLLBACK'),
        rollBack: bound('ROLLBACK'),
        begin: bound('BEGIN'),
        insert: bound('INSERT INTO ledger VALUES (?)'),
        inbox: await open(database),
      }
    }
    const mayRepeat = named('TransactionEndedError', /a retry would repeat/)

    test('a bound write after a prepared ROLLBACK commits nothing', async () => {
      const { database, prepared, insert, inbox } = await start()
      const call = inbox.receive('a', () => [prepared.run(), insert('outside')])
      await expect(call).rejects.toMatchObject(named('TransactionEndedError', /to roll back$/))
      expect(await inbox.receive('a', () => insert('retry'))).toBe('handled')
      expect(rowsOf(database)).toEqual(['retry'])
    })

    test.each([
      ['returns', nothing],
      ['throws', refuse],
      ['begins again', ({ begin }) => begin()],
      ['begins again, and throws', ({ begin }) => [begin(), refuse()]],
    ])('a handler that writes after a bound ROLLBACK, and %s, is told of it', async (_, end) => {
      const trial = await start()
      const { rollBack, insert, inbox } = trial
      const call = inbox.receive('a', () => [rollBack(), insert('outside'), end(trial)])
      await expect(call).rejects.toMatchObject(mayRepeat)
      expect(await inbox.receive('a', nothing)).toBe('handled')
    })

    test('so is onError, if that handler was in a group', async () => {
      const { rollBack, inbox } = await start()
      const onError = vi.fn()
      const handler = vi
        .fn()
        .mockImplementationOnce(nothing)
        .mockImplementationOnce(() => rollBack())
      const options = { groupSize: 3, backoff: { firstMs: 1 }, onError }
      await inbox.consume(messagesOf(['a1', 'a2', 'a3']).source(), handler, options)
      expect(onError.mock.calls).toMatchObject([[mayRepeat, { id: 'a2' }]])
    })
  })

  test('the driver’s error is in a handler what it is elsewhere, and its class is left as it was', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    const fail = () => {
      try {
        database.exec('SELECT absent')
      } catch (error) {
        return [Object.entries(error), Object.getOwnPropertyNames(Object.getPrototypeOf(error))]
      }
    }
    const outside = fail()
    expect((await inbox.once('a', fail))[0]).toEqual(outside[0])
    expect(fail()).toEqual(outside)
  })

  test('a method that a handler bound commits by itself afterwards', async () => {
    const { database, connect } = newLedger()
    const inbox = await open(database)
    const statement = database.prepare('INSERT INTO ledger VALUES (?)')
    let insert: (row: string) => unknown
    await inbox.receive('a', () => (insert = statement.run.bind(statement)))
    insert('later')
    expect(rowsOf(connect())).toEqual(['later'])
  })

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
    const count = () => column(database, 'SELECT count(*) FROM softstate_seen')[0]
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
    expect(column(database, 'SELECT count(*) FROM softstate_seen')).toEqual([2500])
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
      mostRows = Math.max(mostRows, column(database, 'SELECT count(*) FROM softstate_seen')[0])
    }
    expect(mostRows).toBeGreaterThanOrEqual(10_000)
    expect(mostRows).toBeLessThan(12_000)
  })

  test.each([10 * DAY_MS, Infinity])(
    'a raise to %d protects the live ids, and those of a running consumer',
    async (retentionMs) => {
      const { database, connect } = newLedger()
      let nowMs = Date.now()
      const now = () => nowMs
      const running = await open(database, { retentionMs: DAY_MS, now })
      await running.receive('expired', nothing)
      nowMs += DAY_MS / 2
      await running.once('live', () => 5)
      nowMs += DAY_MS / 2
      await open(connect(), { retentionMs, now })
      await running.receive('later', nothing)
      nowMs += DAY_MS / 4
      await open(connect(), { retentionMs: DAY_MS, now })
      nowMs += 1
      await running.receive('after lowering', nothing)
      nowMs += 9 * DAY_MS
      const ids = ['expired', 'live', 'later', 'after lowering']
      const live = () => Promise.all(ids.map((id) => running.has(id)))
      expect(await live()).toEqual([false, true, true, false])
      // A new Inbox sweeps with its first message.
      expect(await (await open(database, { now })).once('live', refuse)).toBe(5)
      expect(column(database, 'SELECT count(*) FROM softstate_seen')).toEqual([2])
      nowMs += DAY_MS
      expect(await running.has('later')).toBe(retentionMs === Infinity)
    },
  )

  test('a retention that keeps changing leaves a short list', async () => {
    const { database } = newLedger()
    let nowMs = Date.now()
    const inbox = await open(database, { now: () => nowMs })
    for (let change = 0; change < 200; change++, nowMs += 10)
      await inbox.reconfigure({ retentionMs: 1 + (change % 2) })
    const [periods] = column(database, 'SELECT periods FROM softstate_retentions')
    expect(JSON.parse(periods).length).toBeLessThanOrEqual(32)
  })

  test('a long result goes with its id: forgotten, taken over or swept', async () => {
    const { database } = newLedger()
    let nowMs = Date.now()
    const inbox = await open(database, { now: () => nowMs })
    const long = 'x'.repeat(5000)
    const count = () => column(database, 'SELECT count(*) FROM softstate_results')[0]
    for (const id of 'abc') await inbox.once(id, () => long + id)
    expect([await inbox.once('b', refuse), count()]).toEqual([`${long}b`, 3])
    await inbox.forget('a')
    expect(count()).toBe(2)
    nowMs += 7 * DAY_MS
    await inbox.receive('b', nothing)
    await expect(inbox.once('b', refuse)).rejects.toMatchObject(named('ResultNotKeptError'))
    await (await open(database, { now: () => nowMs })).receive('d', nothing)
    expect(count()).toBe(0)
  })

  test('a deferred constraint that the handler broke is not a failure of the store', async () => {
    const { database } = newLedger()
    database.exec(`CREATE TABLE accounts (id INTEGER PRIMARY KEY);
      CREATE TABLE entries (account REFERENCES accounts DEFERRABLE INITIALLY DEFERRED)`)
    const inbox = await open(database)
    const book = () => database.exec('INSERT INTO entries VALUES (1)')
    await expect(inbox.receive('a', book)).rejects.toMatchObject(
      named('CommitRefusedError', /FOREIGN KEY/),
    )
    database.exec('INSERT INTO accounts VALUES (1)')
    expect(await inbox.receive('a', book)).toBe('handled')
    expect(column(database, 'SELECT account FROM entries')).toEqual([1])
  })

  test('temp_store may be changed after open', async () => {
    const { database } = newLedger()
    const inbox = await open(database)
    database.exec('PRAGMA temp_store = MEMORY')
    await expect(inbox.receive('a', () => database.prepare('COMMIT').run())).rejects.toThrow(
      'FOREIGN KEY',
    )
    expect(await inbox.receive('a', nothing)).toBe('handled')
  })

  test('rows may come as arrays, and integers as bigints', async () => {
    // Each driver ignores the other's way of asking.
    const database = newLedger().connect({ returnArrays: true, readBigInts: true })
    database.defaultSafeIntegers?.()
    let nowMs = Date.now()
    const reopen = (config) => open(database, { now: () => nowMs, ...config })
    await (await reopen({ retentionMs: 1000, expiry: 'last-seen' })).once('a', () => 5, {
      fingerprint: 'f',
    })
    await reopen({ retentionMs: 5000 })
    nowMs += 4000
    const inbox = await reopen()
    expect(await inbox.once('a', refuse, { fingerprint: 'f' })).toBe(5)
    expect([await inbox.forget('a'), await inbox.has('a')]).toEqual([true, false])
  })

  test('bad arguments are refused by name', () => {
    const { database, file } = newLedger()
    expect(() => sqliteStore(file, { namespace: 'a' })).toThrow(/database must have/)
    expect(() => sqliteStore(database)).toThrow(/namespace/)
    expect(() => sqliteStore(database, { namespace: 'a', table: 'b' })).toThrow(/table/)
    expect(() => sqliteStore(database, { namespace: 'a', migrate: 'no' })).toThrow(/migrate must/)
  })
}

import { setImmediate as nextTurn } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { named, nothing, numbered, refuse } from './sql.js'
import { column, open, rowsOf, write } from './sqlite.js'

/** The lock's holder is in this thread, so a store that blocked could never get the lock. */
export function lockCases({ newLedger }) {
  const timeoutOf = (database) => column(database, 'PRAGMA busy_timeout')[0]

  describe.each([
    ['WAL', 'BEGIN IMMEDIATE'],
    ['DELETE', 'BEGIN IMMEDIATE'],
    ['DELETE', 'BEGIN EXCLUSIVE'],
    ['DELETE', 'BEGIN; SELECT * FROM ledger'],
  ])('with journal_mode %s, behind %s', (mode, lock) => {
    async function locked(timeoutMs) {
      const { database, connect } = newLedger()
      database.exec(`PRAGMA journal_mode = ${mode}`)
      const inbox = await open(database)
      await inbox.receive('old', nothing)
      database.exec(`PRAGMA busy_timeout = ${timeoutMs}`)
      const [other, fresh] = [connect(), connect()]
      other.exec(lock)
      return { database, inbox, fresh, unlock: () => other.exec('COMMIT') }
    }

    test('every call waits its turn, and the user’s statements keep their timeout', async () => {
      const { database, inbox, fresh, unlock } = await locked(7000)
      const handle = (id) =>
        inbox.receive(id, () => write(database, `${id} ${timeoutOf(database)}`))
      const calls = Promise.all([
        handle('b'),
        handle('a'),
        inbox.has('old'),
        inbox.forget('b'),
        inbox.markSent('sent', { durable: true }),
        inbox.reconfigure({ retentionMs: 60_000 }),
        open(fresh).then(nothing),
      ])
      await nextTurn()
      expect([timeoutOf(database), inbox.stats().handled]).toEqual([7000, 1])
      unlock()
      expect((await calls).slice(0, 4)).toEqual(['handled', 'handled', true, true])
      expect(column(database, 'SELECT entry FROM ledger')).toEqual(['b 7000', 'a 7000'])
    })

    test('after busy_timeout an id is busy, which waitMs waits out', async () => {
      const { inbox, unlock } = await locked(1)
      const waiting = inbox.receive('a', nothing, { waitMs: 20_000 })
      expect(await inbox.receive('b', refuse)).toBe('busy')
      await expect(inbox.forget('old')).rejects.toMatchObject(named('StoreFailedError', /locked/))
      unlock()
      expect(await waiting).toBe('handled')
    })
  })

  test('behind a writer, in WAL mode, what was handled is answered without waiting', async () => {
    const { database, connect } = newLedger()
    database.exec('PRAGMA journal_mode = WAL')
    const [inbox, other] = [await open(database), connect()]
    const renewing = await open(database, { namespace: 'renewing', expiry: 'last-seen' })
    for (const each of [inbox, renewing]) await each.once('old', () => 7)
    database.exec('PRAGMA busy_timeout = 1')
    other.exec('BEGIN IMMEDIATE')
    expect(await inbox.receiveBatch(['old', 'new'], refuse)).toEqual(['duplicate', 'busy'])
    expect(await renewing.receive('old', refuse)).toBe('busy')
    database.exec('PRAGMA busy_timeout = 600000')
    const waiting = inbox.receive('new', nothing)
    expect(await inbox.receive('old', refuse)).toBe('duplicate')
    expect(await inbox.once('old', refuse)).toBe(7)
    other.exec('COMMIT')
    expect(await waiting).toBe('handled')
  })

  test('a call from inside a handler is refused, and told why', async () => {
    const inbox = await open(newLedger().database)
    let inner: unknown
    await inbox.receive('outer', () => {
      inner = inbox.receive('inner', nothing).catch((error) => error)
    })
    expect(await inner).toMatchObject(named('StoreFailedError', /inside a handler/))
  })

  test('a call that gives up while it waits is never run', async () => {
    const { database, connect } = newLedger()
    const [inbox, other] = [await open(database), connect()]
    other.exec('BEGIN IMMEDIATE')
    const call = inbox.receive('a', () => write(database, 'late'), { timeoutMs: 20 })
    await expect(call).rejects.toMatchObject(named('TimeoutError'))
    const next = inbox.receive('a', () => write(database, 'next'))
    other.exec('COMMIT')
    await inbox.close()
    expect([await next, rowsOf(database)]).toEqual(['handled', ['next']])
  })

  test('a busy_timeout of 0 stays, and the store waits all the same', async () => {
    const { database, connect } = newLedger()
    database.exec('PRAGMA busy_timeout = 0')
    const [inbox, other] = [await open(database), connect()]
    other.exec('BEGIN IMMEDIATE')
    const call = inbox.receive('a', nothing)
    await nextTurn()
    other.exec('COMMIT')
    expect([await call, timeoutOf(database)]).toEqual(['handled', 0])
  })

  test('open outwaits busy_timeout, as for another’s migration, but not for ever', async () => {
    vi.useFakeTimers({ toFake: ['performance'] })
    onTestFinished(() => void vi.useRealTimers())
    const { database, connect } = newLedger()
    const other = connect()
    other.exec('BEGIN EXCLUSIVE')
    const early = open(database)
    vi.advanceTimersByTime(20_000)
    const later = open(database)
    vi.advanceTimersByTime(35_000)
    await expect(early).rejects.toMatchObject(named('StoreFailedError', /locked/))
    other.exec('COMMIT')
    expect(await (await later).receive('a', nothing)).toBe('handled')
  })

  test('a backlog lets the event loop run', async () => {
    const { database, connect } = newLedger()
    const [inbox, other] = [await open(database), connect()]
    other.exec('BEGIN IMMEDIATE')
    let handledByNextTurn: Promise<number> | undefined
    const slow = () => {
      handledByNextTurn ??= nextTurn().then(() => inbox.stats().handled)
      for (const endMs = performance.now() + 6; performance.now() < endMs; );
    }
    const calls = numbered(10).map((id) => inbox.receive(id, slow))
    other.exec('COMMIT')
    await Promise.all(calls)
    expect(await handledByNextTurn).toBeLessThanOrEqual(2)
  })
}

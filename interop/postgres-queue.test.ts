import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import {
  type PgBouncer,
  type PostgresServer,
  startPgBouncer,
  startPostgres,
} from './support/postgres.js'
import { hold, ledgerAt, poolFor, write } from './support/postgres-ledger.js'
import { named, nothing, numbered, refuse } from './support/sql.js'

let server: PostgresServer
let bouncer: PgBouncer
beforeAll(async () => {
  server = await startPostgres('fsync=off')
  bouncer = await startPgBouncer(server)
})
afterAll(async () => {
  await bouncer?.stop()
  await server?.stop()
})

const writing =
  (entry) =>
  ({ transaction }) =>
    write(transaction, entry)

/** Stops the clock that limits how long a connection is handed on, and counts those handovers. */
function watchHandovers() {
  const now = vi.spyOn(performance, 'now').mockReturnValue(performance.now())
  const query = vi.spyOn(pg.Client.prototype, 'query')
  onTestFinished(() => void [now.mockRestore(), query.mockRestore()])
  return () => query.mock.calls.filter(([text]) => /(COMMIT|ROLLBACK); BEGIN/.test(text)).length
}

describe.each([
  ['PostgreSQL', () => server.url],
  ['PgBouncer', () => bouncer.through(server.url)],
])('calls that queue for one connection of %s', (_, url) => {
  async function setUp() {
    const ledger = await ledgerAt(url(), { max: 1 })
    const inbox = await ledger.open()
    const handovers = watchHandovers()
    const settle = async (...calls) =>
      (await Promise.allSettled(calls)).map(({ value, reason }) => value ?? reason.name)
    return { ...ledger, inbox, handovers, settle }
  }

  test('send each ending with the next claim, and keep their own outcomes', async () => {
    const { pool, inbox, rows, handovers, settle } = await setUp()
    await pool.query('ALTER TABLE ledger ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED')
    const outcomes = await settle(
      inbox.receive('a', writing('a')),
      inbox.receive('a', refuse),
      inbox.receive('b', (context) => writing('b')(context).then(refuse)),
      inbox.receive('c', writing('a')),
      inbox.receive('d', ({ transaction }) => transaction.query('SELECT 1/0').catch(nothing)),
      inbox.once('e', (context) => writing('e')(context).then(() => 'result')),
      inbox.receive('f', writing('f')),
    )
    expect(outcomes).toEqual([
      'handled',
      'duplicate',
      'Error',
      'CommitRefusedError',
      'TransactionEndedError',
      'result',
      'handled',
    ])
    expect([await rows(), handovers()]).toEqual([['a', 'e', 'f'], 5])
  })

  test('are told of a commit although the next id is locked', async () => {
    const { open, inbox, handovers } = await setUp()
    const on = poolFor(url())
    onTestFinished(() => on.end())
    const holder = await hold(await open({ on }), ['b', 'c'])
    const [first, second] = [inbox.receive('a', nothing), inbox.once('b', refuse).catch(nothing)]
    expect([await first, handovers()]).toEqual(['handled', 1])
    holder.end()
    await second
    expect(await inbox.has('a')).toBe(true)
  })

  test('are told of a commit although the next claim fails', async () => {
    const { pool, inbox, rows, handovers, settle } = await setUp()
    await pool.query("ALTER TABLE softstate_ids ADD CHECK (id <> 'sb')")
    const outcomes = await settle(...[...'abc'].map((id) => inbox.receive(id, writing(id))))
    expect(outcomes).toEqual(['handled', 'StoreFailedError', 'handled'])
    expect([await rows(), handovers()]).toEqual([['a', 'c'], 1])
  })

  test('pass no role or setting on', async () => {
    const { inbox, handovers } = await setUp()
    const path = async ({ transaction }) => (await transaction.query('SHOW search_path')).rows
    const [before, , after] = await Promise.all([
      inbox.once('a', path),
      inbox.receive('b', ({ transaction }) =>
        transaction.query('SET LOCAL search_path = other; SET LOCAL ROLE pg_monitor'),
      ),
      inbox.once('c', path),
    ])
    expect([after, handovers()]).toEqual([before, 2])
  })

  test('let the pool’s other users go first', async () => {
    const { pool, inbox } = await setUp()
    let count: Promise<unknown> | undefined
    await Promise.all(
      numbered(100).map((id) =>
        inbox.receive(id, ({ transaction }) => {
          if (id === 'm10') count = pool.query('SELECT count(*)::int FROM ledger')
          return write(transaction, id)
        }),
      ),
    )
    expect((await count).rows).toEqual([{ count: 11 }])
  })
})

test('handlers that fill the pool and call the Inbox are told why it cannot answer', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => void vi.useRealTimers())
  const inbox = await (await ledgerAt(server.url, { max: 2 })).open()
  const contexts = []
  const holding = (context) => new Promise((end) => contexts.push({ ...context, end }))
  const outer = [inbox.receive('a', holding), inbox.receive('b', holding)]
  const queuedBefore = inbox.receive('c', nothing)
  while (contexts.length < 2) await new Promise(setImmediate)
  for (const { end } of contexts) end(inbox.has('x'))
  const settled = Promise.allSettled(outer)
  await vi.advanceTimersByTimeAsync(35_000)
  for (const { reason } of await settled) {
    expect(reason).toMatchObject(named('StoreFailedError', /needs a second connection/))
  }
  expect(await queuedBefore).toBe('handled')
})

test.each([
  [
    'query the pool',
    (pool) => pool.query('SELECT 1'),
    /ms\. The pool is full, with 1 more.*second connection/,
  ],
  ['are only slow', () => new Promise(nothing), /took over 300000 ms$/],
])('the deadline of handlers that fill the pool and %s says so', async (_, work, message) => {
  const { pool, open } = await ledgerAt(server.url, { max: 1 })
  const inbox = await open()
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => void vi.useRealTimers())
  let working: Promise<unknown> | undefined
  const failure = inbox.receive('a', () => (working = work(pool))).catch((error) => error)
  while (!working) await new Promise(setImmediate)
  vi.advanceTimersByTime(300_000)
  vi.useRealTimers()
  expect(await failure).toMatchObject(named('TimeoutError', message))
  expect(await inbox.receive('a', nothing)).toBe('handled')
})

describe('handlers that fill the pool and query it', () => {
  /** Each handler waits for `start`, so that the test knows when they have filled the pool. */
  async function fill({ max, running = max, before = nothing, asksPool = true }) {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    onTestFinished(() => void vi.useRealTimers())
    const { pool, open, rows } = await ledgerAt(server.url, { max })
    // One of the two may get no connection, and must outwait the other's gridlock.
    const inboxes = [await open({ timeoutMs: 60_000 }), await open({ timeoutMs: 60_000 })]
    for (let others = running; others < max; others++) {
      const listener = await pool.connect()
      onTestFinished(() => listener.release())
    }
    let started = 0
    let start: () => void
    const isFull = new Promise<void>((resolve) => (start = resolve))
    const handler = (id) => async (context) => {
      if (++started === running) start()
      await isFull
      await before(context)
      if (asksPool) await pool.query('SELECT 1')
      await writing(id)(context)
    }
    const calls = numbered(20).map((id, at) =>
      inboxes[at % 2].receive(id, handler(id)).catch((error) => error),
    )
    await isFull
    return { pool, calls, rows, open }
  }

  test.each([
    ['a pool of four', { max: 4 }],
    ['a pool of two', { max: 2 }],
    ['a pool of which one is taken for good', { max: 4, running: 3 }],
  ])('lose one call on %s, and the rest go through', async (_, sizes) => {
    const { calls, rows } = await fill(sizes)
    await new Promise(setImmediate)
    vi.advanceTimersByTime(31_000)
    const failures = (await Promise.all(calls)).filter((outcome) => outcome !== 'handled')
    expect(failures).toMatchObject([
      named('StoreFailedError', /rolled back.*without its transaction/),
    ])
    expect(await rows()).toHaveLength(19)
  })

  test('cannot be told from slow ones, which are left alone for 30 s', async () => {
    const slow = Promise.withResolvers()
    const { pool, calls, open } = await fill({
      max: 4,
      before: () => slow.promise,
      asksPool: false,
    })
    const others = numbered(8).map(() => pool.query('SELECT 1'))
    vi.advanceTimersByTime(30_000)
    slow.resolve()
    expect(new Set(await Promise.all(calls))).toEqual(new Set(['handled']))
    await Promise.all(others)
    // They have lost no connection either.
    const [inbox, all] = [await open(), Promise.withResolvers()]
    let running = 0
    const untilAllRun = () => (++running === 4 ? all.resolve() : all.promise)
    await Promise.all(['a', 'b', 'c', 'd'].map((id) => inbox.receive(id, untilAllRun)))
  })

  test('go on although the others wait for a lock of the one that is idle', async () => {
    let lockers = 0
    const before = ({ transaction }) =>
      lockers++ < 3 && transaction.query('SELECT pg_advisory_xact_lock(1)')
    const { pool, calls } = await fill({ max: 3, before })
    const asked = vi.spyOn(pool, 'query')
    while (asked.mock.calls.length === 0) await new Promise(setImmediate)
    vi.advanceTimersByTime(31_000)
    const failures = (await Promise.all(calls)).filter((outcome) => outcome !== 'handled')
    expect(failures).toMatchObject([
      named('StoreFailedError', /rolled back.*without its transaction/),
    ])
  })
})

test('a slow handler on a pool of one gets through in the end, although others wait', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => void vi.useRealTimers())
  const { pool, open } = await ledgerAt(server.url, { max: 1 })
  const inbox = await open()
  const slow = () =>
    inbox.receive('a', () => {
      pool.query('SELECT 1').catch(nothing)
      vi.advanceTimersByTime(45_000)
    })
  await expect(slow()).rejects.toMatchObject(named('StoreFailedError', /for 30000 ms/))
  // The server frees the id once it has seen the connection close.
  await pool.query('BEGIN; LOCK softstate_ids; COMMIT')
  expect(await slow()).toBe('handled')
})

test('repeats that wait for a slow handler hold no connection meanwhile', async () => {
  const { pool, open } = await ledgerAt(server.url)
  const holder = await hold(await open(), ['slow'])
  const inboxes = await Promise.all(numbered(20).map(() => open()))
  const repeats = inboxes.map((inbox) => inbox.receive('slow', refuse, { waitMs: 20_000 }))
  for (const _ of numbered(20)) {
    expect((await pool.query('SELECT FROM pg_locks WHERE NOT granted')).rowCount).toBe(0)
  }
  holder.end()
  expect(await Promise.all(repeats)).toEqual(Array(20).fill('duplicate'))
})

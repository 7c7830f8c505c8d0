import { expect, test } from 'vitest'
import { Inbox } from '../../src/index.js'
import { idempotent } from '../../src/stores/http.js'
import { sqliteStore } from '../../src/stores/sqlite.js'
import { expectFixtureReplay, fixture, routeCases } from '../../test/http/route-cases.js'
import { expectProblem, post, routeOn, scope, seen } from '../../test/http/route-trial.js'
import { onDriver, rowsOf, write } from './sqlite.js'

export function routeSqliteCases(Database) {
  const backend = {
    isDurable: true,
    isSynchronous: true,
    hasTransactions: true,
    create() {
      const { database, connect } = onDriver(Database, '').newLedger()
      database.exec('CREATE UNIQUE INDEX entries ON ledger (entry)')
      const store = () => sqliteStore(connect(), { namespace: 'app' })
      return { database, store, write, rows: () => rowsOf(database) }
    },
  }
  routeCases(backend)

  test('the handler gets the bytes, and may neither await nor give a Response', async () => {
    const echo = await routeOn(backend, (_, { body }) => ({ status: 200, body }))
    expect((await seen(echo.route(post()))).text).toBe('{"amount":5}')
    expect(() => idempotent(echo.inbox, async () => ({ status: 200 }), { scope })).toThrow('SQLite')
    const fetching = await routeOn(backend, () => new Response('ok'))
    await expect(fetching.route(post())).rejects.toThrow('SQLite')
    await fetching.expectRows([])
  })

  test('a failure is seen in a statement that an earlier request prepared', async () => {
    let insert: { run(): unknown } | undefined
    const trial = await routeOn(backend, (_, { transaction }) => {
      insert ??= transaction.prepare("INSERT INTO ledger VALUES ('only')")
      try {
        insert.run()
        return { status: 201 }
      } catch {
        return { status: 409 }
      }
    })
    for (const key of ['a', 'b']) await trial.route(post({ key }))
    await trial.expectRows(['only', 'run 1'])
  })

  test.each(
    ['run', 'get', 'all', 'iterate', 'exec'].flatMap((method) => [
      [method, 'prepared'],
      [method, 'bound'],
    ]),
  )(
    'a failure is seen in %s past the transaction, %s before the Inbox opened',
    async (method, how) => {
      const database = onDriver(Database, '').newLedger().database
      database.exec('CREATE UNIQUE INDEX entries ON ledger (entry)')
      const sql = "INSERT INTO ledger VALUES ('twice') RETURNING entry"
      const insert = database.prepare(sql)
      const [owner, ...args] = method === 'exec' ? [database, sql] : [insert]
      const again =
        how === 'bound' ? owner[method].bind(owner, ...args) : () => owner[method](...args)
      const inbox = await Inbox.open({ store: sqliteStore(database, { namespace: 'app' }) })
      function handler() {
        insert.all()
        try {
          Array.from(again())
          return { status: 201 }
        } catch {
          return { status: 409 }
        }
      }
      const route = idempotent(inbox, handler, { scope })
      expect(await seen(route(post()))).toMatchObject({ status: 409, isReplay: false })
      expect(await seen(route(post()))).toMatchObject({ status: 409, isReplay: true })
      expect(rowsOf(database)).toEqual([])
    },
  )

  test('a database that stays locked gives 503', async () => {
    const trial = await routeOn(backend, undefined, { waitMs: 0, requireKey: false })
    trial.place.database.exec('BEGIN IMMEDIATE')
    await Promise.all(['k1', null].map((key) => expectProblem(trial.route(post({ key })), 503)))
  })

  test('a response of format 1 is replayed', async () => {
    const trial = await routeOn(backend)
    trial.place.database.exec(fixture('sqlite.sql'))
    await expectFixtureReplay(trial.route)
  })
}

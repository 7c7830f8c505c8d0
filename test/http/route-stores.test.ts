import { PGlite } from '@electric-sql/pglite'
import { MemoryDatastore } from 'datastore-core'
import { Key } from 'interface-datastore'
import { afterAll, describe, expect, test } from 'vitest'
import { idempotent } from '../../packages/core/src/http/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { postgresStore } from '../../src/stores/postgres.js'
import { expectFixtureReplay, fixture, routeCases } from './route-cases.js'
import { ledgerOf, openInbox, post, routeOn, scope, seen } from './route-trial.js'

describe('in memory', () => routeCases({ create: () => ({ store() {} }) }))

describe('on a datastore', () => {
  const on = (datastore) => ({ store: () => datastoreStore(datastore) })
  routeCases({ isDurable: true, create: () => on(new MemoryDatastore()) })

  test('a key outlives a restart after 23 hours', async () => {
    const { store } = on(new MemoryDatastore())
    for (const hours of [0, 23]) {
      const inbox = await openInbox({ store: store(), now: () => Date.now() + hours * 3_600_000 })
      const route = idempotent(inbox, () => new Response('ok'), { scope })
      expect((await seen(route(post()))).isReplay).toBe(hours > 0)
      await inbox.close()
    }
  })

  test('a response of format 1 is replayed', async () => {
    const datastore = new MemoryDatastore()
    const { writtenAtMs, records } = JSON.parse(fixture('datastore.json'))
    for (const [key, hex] of Object.entries(records))
      await datastore.put(new Key(key), new Uint8Array(Buffer.from(hex, 'hex')))
    const inbox = await openInbox({ store: datastoreStore(datastore), now: () => writtenAtMs })
    await expectFixtureReplay(idempotent(inbox, () => new Response(), { scope }))
  })
})

describe('on PGlite', () => {
  const database = new PGlite()
  afterAll(() => database.close())
  let namespaces = 0
  const backend = {
    isDurable: true,
    hasTransactions: true,
    async create() {
      await database.exec('DROP TABLE IF EXISTS ledger; CREATE TABLE ledger (entry text UNIQUE)')
      const namespace = `route${++namespaces}`
      return { store: () => postgresStore(database, { namespace }), ...ledgerOf(database) }
    },
  }
  routeCases(backend)

  const failing = (status, ...statements) =>
    routeOn(backend, async (_, { transaction }) => {
      for (const sql of statements) await transaction.query(sql).catch(() => {})
      return { status }
    })

  test('a success after a caught SQL error is an error, since its writes are gone', async () => {
    const trial = await failing(201, 'SELECT 1/0')
    await expect(trial.route(post())).rejects.toMatchObject({ name: 'TransactionEndedError' })
    await trial.expectRows([])
  })

  test('a handler that goes back to its own savepoint keeps its writes with a 4xx', async () => {
    const trial = await failing(402, 'SAVEPOINT mine', 'SELECT 1/0', 'ROLLBACK TO mine')
    expect((await trial.route(post())).status).toBe(402)
    await trial.expectRows(['run 1'])
  })

  test('a response whose commit is refused is not sent', async () => {
    const trial = await failing(
      201,
      'CREATE TABLE later (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)',
      'INSERT INTO later VALUES (1), (1)',
    )
    await expect(trial.route(post())).rejects.toMatchObject({ name: 'CommitRefusedError' })
    await trial.expectRows([])
  })
})

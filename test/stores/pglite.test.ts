import { Readable } from 'node:stream'
import { PGlite } from '@electric-sql/pglite'
import { afterAll, describe, expect, onTestFinished, test } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { storeContract } from '../../packages/core/src/stores/contract/index.js'
import { postgresStore } from '../../packages/core/src/stores/postgres/index.js'
import { heldHandler, nothing } from '../inbox/contract.js'
import { messagesOf, numbered } from '../inbox/sources.js'
import { outboxCases } from '../outbox/cases.js'
import { openOutbox, withIds } from '../outbox/trial.js'
import { age } from '../support/postgres-times.js'

// One for all tests, since it takes seconds to start.
const database = await PGlite.create()
afterAll(() => database.close())

const empty = () =>
  database.exec(
    'DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE ledger (entry text)',
  )
const store = (namespace) => postgresStore(database, { namespace })
const write = (transaction, row) => transaction.query('INSERT INTO ledger VALUES ($1)', [row])
const rows = async () =>
  (await database.query('SELECT entry FROM ledger ORDER BY 1')).rows.map(({ entry }) => entry)

async function emptyInbox() {
  await empty()
  const inbox = await Inbox.open({ store: store('app') })
  onTestFinished(() => inbox.close())
  return inbox
}

describe('the Inbox’s contract', () => {
  async function setUp() {
    await empty()
    const elapse = (ms) => age({ query: (text) => database.exec(text) }, ms)
    return { store, elapse, writeRow: write, readRows: rows }
  }
  const traits = { hasTransactions: true, keepsResults: true, forgets: true, waitsForCopies: true }
  for (const { name, run } of storeContract(setUp, traits)) test(name, run)
})

describe('the Outbox’s contract', () => {
  outboxCases({ store, transact: (work) => database.transaction(async (each) => work(each)) })
})

test('other code’s query waits for a handler, and is not rolled back with it', async () => {
  const inbox = await emptyInbox()
  const held = heldHandler()
  const call = inbox.receive('a', ({ transaction }) => write(transaction, 'a').then(held.handler))
  await held.started
  const other = write(database, 'other')
  held.fail(new Error('refused'))
  await expect(call).rejects.toThrow('refused')
  await other
  expect(await rows()).toEqual(['other'])
})

test('a handler that awaits the database itself is rolled back at its deadline', async () => {
  const inbox = await emptyInbox()
  const handler = ({ transaction }) => write(transaction, 'a').then(rows)
  await expect(inbox.receive('a', handler, { timeoutMs: 200 })).rejects.toMatchObject({
    name: 'TimeoutError',
  })
  expect(await inbox.receive('a', nothing)).toBe('handled')
  expect(await rows()).toEqual([])
})

test.each([
  ['swallows a SQL error', (client) => client.query('SELECT 1/0').catch(nothing)],
  ['commits', (client) => client.query('COMMIT')],
  ['releases the client', (client) => client.release()],
])('a handler that %s leaves nothing, as on a server', async (_, misbehave) => {
  const inbox = await emptyInbox()
  const call = inbox.receive('a', ({ transaction }) =>
    write(transaction, 'first').then(() => misbehave(transaction)),
  )
  await expect(call).rejects.toMatchObject({ name: 'TransactionEndedError' })
  expect(await inbox.receive('a', ({ transaction }) => write(transaction, 'retry'))).toBe('handled')
  expect(await rows()).toEqual(['retry'])
})

test('a handler’s queries are answered as by pg', async () => {
  const inbox = await emptyInbox()
  await inbox.receive('a', async ({ transaction }) => {
    expect(await write(transaction, 'a')).toMatchObject({ command: 'INSERT', rowCount: 1 })
    const text = 'SELECT count(*), $1::bytea FROM ledger'
    const reply = await transaction.query({ text, values: [Buffer.of(0, 255)], rowMode: 'array' })
    expect(reply.rows).toStrictEqual([['1', Buffer.of(0, 255)]])
    expect(await transaction.query('SAVEPOINT s; TABLE ledger')).toMatchObject([
      { rowCount: null },
      { rows: [{ entry: 'a' }] },
    ])
    expect(() => transaction.query('SELECT 1', nothing)).toThrow('no callback')
  })
  expect(await rows()).toEqual(['a'])
})

test('consume shares a transaction of PGlite between waiting messages', async () => {
  const inbox = await emptyInbox()
  const handler = ({ id }, { transaction }) => write(transaction, id)
  await inbox.consume(messagesOf(numbered(9)).source(), handler, { groupSize: 32 })
  expect(await rows()).toEqual(numbered(9))
  expect((await database.query('SELECT DISTINCT xmin::text FROM ledger')).rows).toHaveLength(1)
})

test('receiveWithin joins a transaction of PGlite', async () => {
  const inbox = await emptyInbox()
  const receive = (transaction) =>
    inbox.receiveWithin(transaction, 'a', () => write(transaction, 'a'))
  await database.transaction((transaction) => receive(transaction).then(transaction.rollback))
  expect(await database.transaction(receive)).toBe('staged')
  expect(await database.transaction(receive)).toBe('duplicate')
  expect(await rows()).toEqual(['a'])
})

test('consume handles groups, whose handlers add to an Outbox', async () => {
  const inbox = await emptyInbox()
  const outbox = await openOutbox(store('app'))
  const messages = withIds(['a', 'b', 'a', 'c'], { ack: nothing })
  await inbox.consume(
    Readable.from(messages),
    ({ id }, { transaction }) => outbox.add({ body: id }, { transaction }),
    { groupSize: 8 },
  )
  const added = await outbox.list({ state: 'pending' })
  expect(added.map(({ body }) => body).sort()).toEqual(['a', 'b', 'c'])
})

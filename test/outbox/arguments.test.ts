import { MemoryDatastore } from 'datastore-core'
import { describe, expect, test, vi } from 'vitest'
import { Outbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { gate, openOutbox, QUICK, range, refuse, until } from './trial.js'

describe('open', () => {
  test('refuses another store by its name', async () => {
    const store = datastoreStore(new MemoryDatastore())
    await expect(Outbox.open({ store })).rejects.toThrow(/cannot be kept in .*datastoreStore/)
  })

  test('takes no mistaken option for a wish to use memory', async () => {
    await expect(Outbox.open({ store: null })).rejects.toThrow(TypeError)
    await expect(Outbox.open({ stor: {} })).rejects.toThrow('Unknown setting: stor')
  })
})

test('list without options asks for the state', async () => {
  await expect((await openOutbox()).list()).rejects.toThrow(/state must be/)
})

describe('add', () => {
  test.each(
    [
      [{}, /body is missing/],
      [{ body: new Map([[1, 2]]) }, /body is an instance of Map/],
      [{ body: { error: new Error('x') } }, /body\.error is an instance of Error/],
      [{ body: [Number.NaN] }, /body\[0\] is NaN/],
      [{ body: new ArrayBuffer(1) }, /ArrayBuffer/],
      [{ body: { file: new Uint8Array(2) } }, /body\.file is a Uint8Array/],
      [{ body: [Buffer.from('hi')] }, /body\[0\] is a Buffer/],
      [{ body: new Float32Array(2) }, /body is a Float32Array/],
      [{ body: 'é'.repeat(2 ** 19) }, /at most 1 MiB/],
      [{ body: new Uint8Array(2 ** 20 + 1) }, /at most 1 MiB/],
      [{ body: 1, id: '' }, /id must have 1 to 1024/],
      [{ body: 1, key: 7 }, /key must be a string/],
      [{ body: 1, to: 'x'.repeat(1025) }, /to must have 1 to 1024/],
      [{ body: 1, delayMs: -1 }, /delayMs/],
      [{ body: 1, delay: 5 }, /delay is unknown/],
      [null, /message must be an object/],
      [Array(100_001), /at most 100000/],
      [Array(129).fill({ body: new Uint8Array(2 ** 20) }), /at most 128 MiB/],
    ].map(([message, reason]) => ({ message, reason })),
  )('refuses with $reason', async ({ message, reason }) => {
    const outbox = await openOutbox()
    await expect(outbox.add(message)).rejects.toThrow(reason)
    expect(await outbox.stats()).toMatchObject({ pending: 0 })
  })

  test('in memory refuses a transaction, and one of SQLite synchronously', async () => {
    const outbox = await openOutbox()
    const add = (transaction) => outbox.add({ body: 1 }, { transaction })
    expect(() => add({ prepare() {} })).toThrow(/in memory cannot join/)
    await expect(add({ query() {} })).rejects.toThrow(/in memory cannot join/)
    await add(undefined)
    expect(await outbox.stats()).toMatchObject({ pending: 1 })
  })

  test.each([undefined, null])(
    'on a store, refuses a transaction that is %s',
    async (transaction) => {
      const store = { add: vi.fn() }
      const outbox = await Outbox.open({ store: { openOutbox: () => store } })
      expect(() => outbox.add({ body: 1 }, { transaction })).toThrow(
        `transaction is ${transaction}`,
      )
      expect(store.add).not.toHaveBeenCalled()
      await outbox.add({ body: 1 }, {})
      expect(store.add).toHaveBeenCalledOnce()
    },
  )

  test('refuses a transaction that is given in place of the options', async () => {
    class Client {
      query() {}
    }
    const outbox = await openOutbox()
    await expect(outbox.add({ body: 1 }, new Client())).rejects.toThrow(/\{ transaction \}/)
  })

  test('in memory is bounded, and has room again once messages are gone', async () => {
    const outbox = await openOutbox()
    const key = 'k'.repeat(1024)
    const add = () => outbox.add(range(50_000).map(() => ({ key, to: key, body: 1 })))
    const [ids] = [await add(), await add(), await add(), await add()]
    await expect(add()).rejects.toMatchObject({ name: 'OutboxFullError' })
    await Promise.all(ids.map((id) => outbox.discard(id)))
    await add()
  })
})

describe('deliver', () => {
  test.each([
    { concurrency: 0 },
    { maxAttempts: 1.5 },
    { ackTimeoutMs: '5' },
    { timeoutMs: 0 },
    { backoff: { first: 1 } },
    { onError: true },
    { retries: 3 },
  ])('refuses %j', async (options) => {
    const outbox = await openOutbox()
    expect(() => outbox.deliver(() => {}, options)).toThrow(/must be|Unknown setting/)
  })

  test('goes on when onError or an observer fails, and keeps the causes of an error', async () => {
    const outbox = await openOutbox()
    const outcomes = []
    outbox.observe(({ outcome }) => outcomes.push(outcome) && refuse())
    await outbox.add({ body: 1 })
    const error = new TypeError('fetch failed', { cause: new Error('connect ECONNREFUSED') })
    outbox.deliver(() => Promise.reject(error), {
      ...QUICK,
      maxAttempts: 2,
      onError: async () => refuse(),
    })
    await until(async () =>
      expect(await outbox.list({ state: 'dead' })).toMatchObject([
        { lastError: 'fetch failed: connect ECONNREFUSED' },
      ]),
    )
    expect(outcomes).toEqual(['failed', 'dead'])
  })
})

test('list needs a state, and the next of a page', async () => {
  const outbox = await openOutbox()
  await expect(outbox.list({})).rejects.toThrow("state must be 'pending' or 'dead'")
  await expect(outbox.list({ state: 'dead', after: 'an-id' })).rejects.toThrow(/next/)
})

test('close lets a send in flight add and acknowledge, and refuses later calls', async () => {
  const outbox = await openOutbox()
  const [started, slow] = [gate(), gate()]
  let wasAcknowledged = false
  await outbox.add({ body: 1 })
  outbox.deliver(async ({ id }) => {
    started.open()
    await slow.opened
    await outbox.add({ body: 2 })
    wasAcknowledged = await outbox.acknowledge(id)
  })
  await started.opened
  const closed = outbox.close()
  expect(() => outbox.deliver(() => {})).toThrow('The Outbox is closed')
  slow.open()
  await closed
  expect(wasAcknowledged).toBe(true)
  await expect(outbox.add({ body: 3 })).rejects.toMatchObject({ name: 'OutboxClosedError' })
})

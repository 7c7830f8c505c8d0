import { MemoryDatastore } from 'datastore-core/memory'
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { Inbox, Outbox, PermanentError, StoreFailedError } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openOnPool, sleep } from './pooled-store.js'
import { messagesOf, numbered } from './sources.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const pass = (ms) => vi.advanceTimersByTimeAsync(ms)
const quietly = { onError() {} }
const fail = (error = new Error('no')) => {
  throw error
}

/** Fails unless `consuming` ends within `ms`. */
async function finish(consuming, ms = 60_000) {
  const ended = Promise.race([consuming, sleep(ms).then(() => fail(new Error('It did not end')))])
  ended.catch(() => {})
  await pass(ms)
  return ended
}

describe('handling', () => {
  test('acknowledges after the commit, and a duplicate without its handler', async () => {
    const { inbox } = await openOnPool()
    const [events, contexts] = [[], []]
    const { source, messages } = messagesOf(['a1', 'a1'], {
      ack: async () => events.push(`ack, stored: ${await inbox.has('a1')}`),
    })
    const handler = async (message, { transaction, signal }) => {
      contexts.push([message === messages[0], transaction, signal.aborted])
      await sleep(50)
      events.push('handled')
    }
    await finish(inbox.consume(source(), handler))
    expect(events).toEqual(['handled', 'ack, stored: true', 'ack, stored: true'])
    expect(contexts).toEqual([[true, {}, false]])
    expect(inbox.stats()).toMatchObject({ handled: 1, duplicates: 1, inFlight: 0 })
  })

  test('keeps the order within a key, and runs `concurrency` others beside it', async () => {
    const inbox = await Inbox.open()
    const { source, log } = messagesOf([...numbered(5, 'a'), ...numbered(9)])
    let [running, most] = [0, 0]
    const handler = async ({ id }) => {
      most = Math.max(most, ++running)
      await sleep(100 - 10 * id.at(-1))
      running--
    }
    await finish(inbox.consume(source(), handler, { concurrency: 3 }))
    expect(log.acked.filter((id) => id[0] === 'a')).toEqual(numbered(5, 'a'))
    expect([most, log.acked.length]).toEqual([3, 14])
  })

  test('reads ahead within a bound', async () => {
    const inbox = await Inbox.open()
    const { source, log } = messagesOf(numbered(1000))
    const consuming = inbox.consume(source(), () => sleep(100))
    await pass(50)
    expect(log.read).toBe(256)
    await finish(consuming)
    expect(log.acked).toHaveLength(1000)
  })

  test('waits out a busy id, at no cost in attempts, and its key waits too', async () => {
    const [inbox, deadLetters, onError] = [await Inbox.open(), await Outbox.open(), vi.fn()]
    inbox.receive('a1', () => sleep(5000).then(fail)).catch(() => {})
    const { source, log } = messagesOf(['a1', 'a2', 'b1'])
    const handler = vi.fn()
    const options = { concurrency: 1, maxAttempts: 1, deadLetters, onError }
    const consuming = inbox.consume(source(), handler, options)
    await pass(4900)
    expect(log.acked).toEqual(['b1'])
    await finish(consuming, 1000)
    expect(handler.mock.calls.map(([{ id }]) => id)).toEqual(['b1', 'a1', 'a2'])
    expect(onError).not.toHaveBeenCalled()
  })

  test('retries for ever, within a second and then with a capped backoff', async () => {
    const [inbox, onError, tries] = [await Inbox.open(), vi.fn(), []]
    const { source, log, messages } = messagesOf(['a1', 'a2', 'b1'])
    const handler = ({ id }) => id === 'a1' && tries.push(Date.now()) < 30 && fail()
    const options = { concurrency: 1, backoff: { maxMs: 2000 }, onError }
    await finish(inbox.consume(source(), handler, options))
    const pauses = tries.slice(1).map((ms, at) => ms - tries[at])
    expect(pauses[0]).toBeLessThan(250)
    expect(pauses.slice(5).every((ms) => ms >= 1000 && ms < 2010)).toBe(true)
    expect(new Set(pauses.slice(5)).size).toBeGreaterThan(10)
    expect(log.acked).toEqual(['b1', 'a1', 'a2'])
    expect(onError.mock.calls).toEqual(Array(29).fill([new Error('no'), messages[0]]))
  })

  test.each([
    ['throws', fail],
    ['rejects', async () => fail()],
    ['never ends', () => new Promise(() => {})],
  ])('an ack that %s is reported, and reruns nothing', async (_, ack) => {
    const [inbox, handler, onError] = [await Inbox.open(), vi.fn(), vi.fn()]
    await finish(inbox.consume(messagesOf(['a1', 'a2'], { ack }).source(), handler, { onError }))
    expect(handler).toHaveBeenCalledTimes(2)
    expect(onError.mock.calls.map(([, { id }]) => id)).toEqual(['a1', 'a2'])
  })

  test('extends the deadline of running and waiting messages, until they are done', async () => {
    const [inbox, extended] = [await Inbox.open(), []]
    const { source } = messagesOf(['a1', 'a2'], {
      extend() {
        extended.push(this.id)
      },
    })
    await finish(inbox.consume(source(), () => sleep(2500)))
    expect(extended).toEqual(['a1', 'a2', 'a2'])
  })

  test('a store without transactions handles each message by itself', async () => {
    const inbox = await Inbox.open()
    const [{ source }, handler] = [messagesOf(numbered(5)), vi.fn()]
    handler.mockImplementationOnce(() => {}).mockImplementationOnce(() => fail())
    await finish(inbox.consume(source(), handler, { groupSize: 32, ...quietly }))
    expect(handler).toHaveBeenCalledTimes(6)
  })
})

describe('ending', () => {
  test.each(['signal', 'close'])('at %s only the running messages are finished', async (how) => {
    const [inbox, stop] = [await Inbox.open(), new AbortController()]
    const { source, log } = messagesOf(['f1', 'a1', 'a2', 'b1', 'c1'])
    const handler = async ({ key }, { signal }) => {
      if (key === 'f') fail()
      await sleep(100)
      signal.throwIfAborted()
    }
    const options = { concurrency: 2, signal: stop.signal, ...quietly }
    const consuming = inbox.consume(source({ ends: false }), handler, options)
    await pass(50)
    const stopped = how === 'signal' ? stop.abort() : inbox.close()
    await finish(Promise.all([consuming, stopped]), 100)
    expect(log).toMatchObject({ acked: ['a1', 'b1'], handedBack: ['f1', 'a2', 'c1'] })
    expect(vi.getTimerCount()).toBe(0)
  })

  test('a message that comes after the stop is handed back, and the source is ended', async () => {
    const [inbox, stop, cleanUp] = [await Inbox.open(), new AbortController(), vi.fn()]
    const { messages, log } = messagesOf(['a1'])
    async function* source() {
      try {
        yield await sleep(1000).then(() => messages[0])
      } finally {
        cleanUp()
      }
    }
    const consuming = inbox.consume(source(), fail, { signal: stop.signal })
    stop.abort()
    await finish(consuming, 10)
    await pass(1000)
    expect([log.handedBack, cleanUp.mock.calls.length]).toEqual([['a1'], 1])
  })

  test('a source that throws rejects it, without waiting for retries', async () => {
    const inbox = await Inbox.open()
    const { messages, log } = messagesOf(['a1', 'f1', 'a2'])
    async function* source() {
      yield* messages
      fail(new Error('broker gone'))
    }
    const consuming = inbox.consume(source(), ({ key }) => key === 'f' && fail(), quietly)
    await expect(finish(consuming, 100)).rejects.toThrow('broker gone')
    expect(log).toMatchObject({ acked: ['a1', 'a2'], handedBack: ['f1'] })
  })
})

describe('dead letters', () => {
  test('one is stored before its ack, its key moves on, and it can be replayed', async () => {
    const [inbox, deadLetters, deadAtAck] = [await Inbox.open(), await Outbox.open(), []]
    const ack = async () => deadAtAck.push((await deadLetters.stats()).dead)
    const handler = vi.fn(({ id }) => id === 'a1' && fail())
    const options = { maxAttempts: 3, deadLetters, ...quietly }
    await finish(inbox.consume(messagesOf(['a1', 'a2'], { ack }).source(), handler, options))
    expect(handler.mock.calls.map(([{ id }]) => id)).toEqual(['a1', 'a1', 'a1', 'a2'])
    expect(deadAtAck).toEqual([1, 1])
    expect(await deadLetters.list({ state: 'dead' })).toEqual([
      { id: 'a1', key: 'a', body: { of: 'a1' }, attempts: 3, lastError: 'no' },
    ])

    for (const { id } of await deadLetters.list({ state: 'dead' })) {
      expect(await inbox.receive(id, () => {})).toBe('handled')
      await deadLetters.discard(id)
    }
    expect(await deadLetters.stats()).toMatchObject({ pending: 0, dead: 0 })
  })

  test('a permanent failure is dead at once, or tried again if there is nowhere to keep it', async () => {
    const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
    const handler = vi.fn(() => handler.mock.calls.length < 4 && fail(new PermanentError('bad')))
    await finish(inbox.consume(messagesOf(['a1']).source(), handler, { deadLetters, ...quietly }))
    expect(await deadLetters.list({ state: 'dead' })).toMatchObject([{ attempts: 1 }])
    await finish(inbox.consume(messagesOf(['a2']).source(), handler, quietly))
    expect([handler.mock.calls.length, await inbox.has('a2')]).toEqual([4, true])
  })

  test('one that cannot be stored is not acknowledged, and its handler is not run again', async () => {
    const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
    const addDead = vi.spyOn(deadLetters, 'addDead').mockRejectedValue(new Error('down'))
    const { source, log } = messagesOf(['a1', 'a2'])
    const handler = vi.fn(({ id }) => id === 'a1' && fail())
    const consuming = inbox.consume(source(), handler, { maxAttempts: 1, deadLetters, ...quietly })
    await pass(10_000)
    expect(log.acked).toEqual([])
    addDead.mockRestore()
    await finish(consuming)
    expect([log.acked, handler.mock.calls.length]).toEqual([['a1', 'a2'], 2])
  })

  test('a body that JSON cannot hold is kept, and one that nothing can ends it', async () => {
    const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
    const { source, messages, log } = messagesOf(['a1', 'a2', 'b1', 'b2'])
    messages[0].body = { amount: Infinity }
    messages[2].body = { reply: Promise.resolve() }
    const options = { maxAttempts: 1, deadLetters }
    const consuming = inbox.consume(source(), ({ id }) => id[1] === '1' && fail(), options)
    await expect(finish(consuming)).rejects.toThrow(
      /"b1" could not be stored as a dead letter.*holds back key "b".*body\.reply/,
    )
    expect(log).toMatchObject({ acked: ['a1', 'a2'], handedBack: ['b1', 'b2'] })
    expect(await deadLetters.list({ state: 'dead' })).toMatchObject([
      { body: { amount: Infinity } },
    ])
  })

  test("one whose id another Inbox's letter has ends it, and is not acknowledged", async () => {
    const deadLetters = await Outbox.open()
    async function consumeAs(namespace, { source }) {
      const store = datastoreStore(new MemoryDatastore(), { namespace })
      return (await Inbox.open({ store })).consume(source(), fail, { maxAttempts: 1, deadLetters })
    }
    await finish(consumeAs('billing', messagesOf(['a1'])))
    await finish(consumeAs('billing', messagesOf(['a1'])))
    const other = messagesOf(['a1'])
    await expect(finish(consumeAs('shipping', other))).rejects.toThrow(/"a1".*another Inbox/)
    expect(other.log).toMatchObject({ acked: [], handedBack: ['a1'] })
    expect(await deadLetters.list({ state: 'dead' })).toMatchObject([{ id: 'a1', to: 'billing' }])
  })

  test.each([{ id: 5 }, { id: '5', key: {} }])('copies with %o make one letter', async (flaw) => {
    const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
    await finish(inbox.consume(messagesOf(['a1', 'a2'], flaw).source(), fail, { deadLetters }))
    expect(await deadLetters.list({ state: 'dead' })).toMatchObject([{ id: '5' }])
  })

  test('an Outbox that was closed ends it, with nothing acknowledged', async () => {
    const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
    await deadLetters.close()
    const { source, log } = messagesOf(['a1', 'a2'])
    const consuming = inbox.consume(source(), fail, { maxAttempts: 1, deadLetters })
    await expect(finish(consuming)).rejects.toThrow(/"a1".*The Outbox is closed/)
    expect(log).toMatchObject({ acked: [], handedBack: ['a1', 'a2'] })
  })

  test('an outage uses up no attempts, even if a handler meets it first', async () => {
    const [{ inbox, pool }, deadLetters] = [await openOnPool(), await Outbox.open()]
    const handler = vi.fn().mockImplementationOnce(() => {
      const down = () => fail(new StoreFailedError('It failed', 'down'))
      for (const method of ['claim', 'has']) vi.spyOn(pool.store, method).mockImplementation(down)
      setTimeout(vi.restoreAllMocks, 20_000)
      fail(new Error('socket closed'))
    })
    const options = { maxAttempts: 1, deadLetters, ...quietly }
    await finish(inbox.consume(messagesOf(['a1']).source(), handler, options))
    expect([await inbox.has('a1'), (await deadLetters.stats()).dead]).toEqual([true, 0])
  })

  test.each([{ id: undefined }, { id: '' }, { key: {} }])(
    'a message with %o is a dead letter, or else ends it',
    async (flaw) => {
      const [inbox, deadLetters] = [await Inbox.open(), await Outbox.open()]
      const { source, log } = messagesOf(['a1'], flaw)
      await expect(finish(inbox.consume(source(), fail))).rejects.toThrow(/(id|key) must/)
      expect(log).toMatchObject({ acked: [], handedBack: ['a1'] })
      await finish(inbox.consume(source(), fail, { deadLetters, ...quietly }))
      expect(log.acked).toEqual(['a1'])
      expect(await deadLetters.list({ state: 'dead' })).toMatchObject([
        { body: { of: 'a1' }, lastError: expect.stringMatching(/message's (id|key) must/) },
      ])
    },
  )
})

test('bad arguments are refused before anything is read', async () => {
  const [inbox, { source, log }] = [await Inbox.open(), messagesOf(['a1'])]
  for (const [options, reason] of [
    [{ maxAttempts: 3 }, 'deadLetters must be an Outbox, or maxAttempts would drop'],
    [{ deadLetters: [] }, 'deadLetters must be an Outbox'],
    [{ concurrency: 0 }, 'concurrency must'],
    [{ groupSize: 1.5 }, 'groupSize must'],
    [{ signal: true }, 'signal must'],
    [{ groupsize: 2 }, 'Unknown setting'],
  ]) {
    await expect(inbox.consume(source(), fail, options)).rejects.toThrow(reason)
  }
  await expect(inbox.consume([], fail)).rejects.toThrow('source must be an async iterable')
  const bloom = await Inbox.open({ mode: 'bloom' })
  await expect(bloom.consume(source(), fail)).rejects.toThrow("needs mode 'exact'")
  await inbox.close()
  await expect(inbox.consume(source(), fail)).rejects.toThrow('The Inbox is closed')
  expect(log.read).toBe(0)
})

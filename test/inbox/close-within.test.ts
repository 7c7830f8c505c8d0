import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { Inbox, Outbox } from '../../src/index.js'
import { openOnPool, sleep } from './pooled-store.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

/** How it has settled after a second, if it has. */
async function soon(promise) {
  let end = 'pending'
  const note = (value) => {
    end = value
  }
  promise.then(note, note)
  await vi.advanceTimersByTimeAsync(1000)
  return end
}

const nested = async (depth, work) => void (await (depth === 0 ? work() : nested(depth - 1, work)))
const WAYS = {
  'at once': (close) => close(),
  'after other work': (close) => sleep(200).then(close),
  'long after calling it': async (close) => {
    const closing = close()
    await sleep(300)
    await closing
  },
  'deep in other functions': (close) => nested(50, close),
  'among other promises': (close) => Promise.all([sleep(1), close()]),
}

test.each(Object.keys(WAYS))('a handler that awaits close %s is told why not', async (way) => {
  for (const inbox of [await Inbox.open(), (await openOnPool()).inbox]) {
    const call = inbox.receive('a', () => WAYS[way](() => inbox.close()))
    expect(`${await soon(call)}`).toMatch(/TypeError: A handler cannot await close/)
    expect(await soon(inbox.close())).toBeUndefined()
  }
})

test('so is a handler of consume, whose message is handed back', async () => {
  const [inbox, onError] = [await Inbox.open(), vi.fn()]
  const message = { id: 'a', body: 1, ack: vi.fn(), handBack: vi.fn() }
  async function* source() {
    yield message
  }
  expect(await soon(inbox.consume(source(), () => inbox.close(), { onError }))).toBeUndefined()
  expect(onError.mock.lastCall[0].message).toMatch(/cannot await close/)
  expect([message.ack.mock.calls, message.handBack.mock.calls]).toEqual([[], [[]]])
})

test('a close that its own handlers do not await waits for them, however long', async () => {
  const [inbox, other] = [await Inbox.open(), await Inbox.open()]
  let closing = Promise.resolve()
  const slow = inbox.receive('a', () => {
    closing = inbox.close()
    return sleep(5500)
  })
  await vi.advanceTimersByTimeAsync(0)
  const outside = other.receive('b', () => inbox.close())
  expect([await soon(closing), await soon(outside)]).toEqual(['pending', 'pending'])
  await vi.advanceTimersByTimeAsync(4000)
  expect(await Promise.all([slow, closing, outside])).toEqual(['handled', undefined, 'handled'])
})

test.each(['stop', 'close'])('a send that awaits %s is told why not', async (method) => {
  const [outbox, onError] = [await Outbox.open(), vi.fn()]
  await outbox.add({ body: 1 })
  const end = () => (method === 'stop' ? sender.stop() : outbox.close())
  const sender = outbox.deliver(() => sleep(1).then(end), { onError })
  await vi.advanceTimersByTimeAsync(1000)
  expect(`${onError.mock.lastCall}`).toMatch(/TypeError: A send cannot await/)
  expect(await soon(end())).toBeUndefined()
})

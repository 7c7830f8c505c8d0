// A sender's times, on the defaults, under a fake clock.
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { Outbox } from '../../packages/core/src/index.js'
import { MemoryOutboxStore } from '../../packages/core/src/outbox/memory-store.js'
import { gate, range, refuse } from './trial.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const pass = (ms) => vi.advanceTimersByTimeAsync(ms)
const gapsOf = (times) => times.slice(1).map((time, at) => time - times[at])

/** Each Outbox reaches the one store over a link of its own, which can be cut. */
function sharedStore() {
  const store = new MemoryOutboxStore()
  return async () => {
    const link = { isCut: false, requests: 0 }
    const linked = new Proxy(store, {
      get: (target, name) =>
        name === 'then'
          ? undefined
          : (...args) => {
              link.requests++
              return link.isCut ? refuse() : target[name](...args)
            },
    })
    return { link, outbox: await Outbox.open({ store: { openOutbox: () => linked } }) }
  }
}

async function timesOfTries(send, options, forMs) {
  const outbox = await Outbox.open()
  await outbox.add({ body: 1 })
  const times = []
  outbox.deliver(() => times.push(performance.now()) && send(), options)
  await pass(forMs)
  return { gaps: gapsOf(times), stats: await outbox.stats() }
}

test('a failure is tried again within a second, then less often up to a cap, for ever', async () => {
  const { gaps, stats } = await timesOfTries(refuse, {}, 900_000)
  expect(gaps[0]).toBeLessThan(1000)
  expect(gaps[5]).toBeGreaterThan(3000)
  const capped = gaps.slice(10)
  expect(capped.length).toBeGreaterThan(25)
  expect(Math.min(...capped)).toBeGreaterThanOrEqual(15_000)
  expect(Math.max(...capped)).toBeLessThan(30_200)
  expect(Math.max(...capped) - Math.min(...capped)).toBeGreaterThan(3000)
  expect(stats).toMatchObject({ pending: 1, dead: 0 })
})

test('the backoff can be set', async () => {
  const { gaps } = await timesOfTries(refuse, { backoff: { firstMs: 4000, maxMs: 5000 } }, 60_000)
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(2000)
  expect(Math.max(...gaps)).toBeLessThan(5200)
})

test('an unacknowledged message goes at a steady pace, and then backs off', async () => {
  const { gaps } = await timesOfTries(() => {}, { ackTimeoutMs: 500 }, 200_000)
  expect(gaps.slice(0, 10).filter((gap) => gap < 500 || gap > 620)).toEqual([])
  expect(gaps.at(-1)).toBeGreaterThanOrEqual(15_000)
})

test('a slow send keeps its message, longer than a lease, until its deadline', async () => {
  const open = sharedStore()
  const [first, second] = [await open(), await open()]
  const signals = []
  const send = (_, { signal }) => signals.push(signal) && gate().opened
  await first.outbox.add({ body: 1 })
  for (const { outbox } of [first, second]) outbox.deliver(send, { concurrency: 1 })
  await pass(59_900)
  expect(signals.map(({ aborted }) => aborted)).toEqual([false])
  await pass(1000)
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, false])
})

test('a sender that is cut off aborts its send before another starts it, within 30 s', async () => {
  const open = sharedStore()
  const [first, second] = [await open(), await open()]
  const events = []
  const errors = []
  await first.outbox.add({ body: 1 })
  const send = (_, { signal }) => {
    signal.addEventListener('abort', () => events.push('aborted'))
    return gate().opened
  }
  first.outbox.deliver(send, { onError: (...args) => errors.push(args) })
  await pass(5000)
  first.link.isCut = true
  second.outbox.deliver(({ attempts }) => events.push(`sent after ${attempts} attempts`))
  await pass(21_000)
  expect(events).toEqual(['aborted', 'sent after 0 attempts'])
  expect(errors[0]).toEqual([new Error('refused')])
  expect(errors.length).toBeLessThan(30)
})

test('what was sent during an outage of the store is not sent again after it', async () => {
  const { outbox, link } = await sharedStore()()
  await outbox.add({ body: 1 })
  const send = vi.fn(() => Object.assign(link, { isCut: true }))
  outbox.deliver(send)
  await pass(120_000)
  link.isCut = false
  await pass(3000)
  expect(send).toHaveBeenCalledTimes(1)
  expect(await outbox.stats()).toMatchObject({ pending: 0 })
})

test('stop ends, and leaves no timer, though the store is down', async () => {
  const { outbox, link } = await sharedStore()()
  await outbox.add({ body: 1 })
  const sender = outbox.deliver(() => Object.assign(link, { isCut: true }))
  await pass(5000)
  await Promise.all([sender.stop(), pass(10)])
  expect(vi.getTimerCount()).toBe(0)
})

test('a sender that turns slow hands back what it read ahead', async () => {
  const open = sharedStore()
  const [first, second] = [await open(), await open()]
  await first.outbox.add(range(3000).map((body) => ({ body })))
  let sends = 0
  first.outbox.deliver(() => ++sends > 1000 && gate().opened)
  await pass(100)
  second.outbox.deliver(() => {})
  await pass(1500)
  expect(await second.outbox.stats()).toMatchObject({ pending: 16 })
})

test("an idle sender finds another's message within 100 ms, and asks 10 to 20 times a second", async () => {
  const open = sharedStore()
  const [writer, { outbox, link }] = [await open(), await open()]
  const send = vi.fn()
  outbox.deliver(send)
  await pass(10_000)
  expect(link.requests).toBeGreaterThanOrEqual(100)
  expect(link.requests).toBeLessThanOrEqual(201)
  await writer.outbox.add({ body: 1 })
  await pass(105)
  expect(send).toHaveBeenCalledTimes(1)
})

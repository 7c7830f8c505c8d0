// Hangs and overload, in virtual time on a simulated pool.
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'
import { heldHandler, nothing, numbered, refuse } from './contract.js'
import { openOnPool, sleep } from './pooled-store.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const MINUTE_MS = 60_000
const settled = (call) => call.catch((error) => error.name)
async function within(ms, ...calls) {
  const results = calls.map((call) =>
    Promise.race([settled(call), sleep(ms).then(() => 'pending')]),
  )
  await vi.advanceTimersByTimeAsync(ms)
  return Promise.all(results)
}

describe('the default deadline', () => {
  test('counts from the handler’s start, fires its signal, and lets close end', async () => {
    const { inbox, pool } = await openOnPool({ size: 1 })
    const hang = vi.fn(() => new Promise(nothing))
    const calls = [inbox.receive('a', hang), inbox.receive('b', () => sleep(4 * MINUTE_MS))]
    expect(await within(10 * MINUTE_MS, ...calls, inbox.close())).toEqual([
      'TimeoutError',
      'handled',
      undefined,
    ])
    expect(hang.mock.lastCall[0].signal.reason.message).toContain('handlerTimeoutMs')
    expect([pool.free, pool.store.has('a')]).toEqual([1, false])
  })

  test.each([
    [{ handlerTimeoutMs: 1000 }, undefined, 'TimeoutError'],
    [{ handlerTimeoutMs: Infinity }, undefined, 'handled'],
    [{}, { timeoutMs: Infinity }, 'handled'],
    [{}, { timeoutMs: 20 * MINUTE_MS }, 'handled'],
  ])('under %o and %o, a slow handler ends as %s', async (options, limits, outcome) => {
    const { inbox } = await openOnPool(options)
    const call = inbox.receive('a', () => sleep(10 * MINUTE_MS), limits)
    expect(await within(11 * MINUTE_MS, call)).toEqual([outcome])
  })

  test('leaves alone a handler that cannot be undone', async () => {
    const inbox = await Inbox.open({ handlerTimeoutMs: 1000 })
    const call = inbox.receive('a', () => sleep(2000))
    expect(await within(3000, call)).toEqual(['handled'])
    await expect(Inbox.open({ handlerTimeoutMs: 0 })).rejects.toThrow('handlerTimeoutMs must')
  })
})

describe('repeats of once', () => {
  test('inside their own handler are refused within a minute, and free the id', async () => {
    const { inbox } = await openOnPool({ size: 1 })
    const nested = inbox.once('a', () => sleep(5).then(() => inbox.once('a', refuse)))
    expect(await within(MINUTE_MS, nested)).toEqual(['IdBusyError'])
    await expect(nested).rejects.toThrow('waits for itself')
    const again = inbox.once('a', () => 1)
    expect(await within(10, again)).toEqual([1])
  })

  test('wait as long as their timeoutMs', async () => {
    const { inbox } = await openOnPool()
    const first = inbox.once('a', () => sleep(2 * MINUTE_MS).then(() => 1))
    const repeats = [1000, 3 * MINUTE_MS, Infinity].map((timeoutMs) =>
      inbox.once('a', refuse, { timeoutMs }),
    )
    expect(await within(3 * MINUTE_MS, first, ...repeats)).toEqual([1, 'TimeoutError', 1, 1])
  })

  test('share one question, and each is held to its own fingerprint', async () => {
    const { inbox, pool } = await openOnPool()
    const first = inbox.once('a', () => sleep(5000).then(() => ({ paid: 1 })))
    const repeats = numbered(0, 64).map(() => inbox.once('a', refuse))
    const other = inbox.once('a', refuse, { fingerprint: 'other' })
    const [conflict, ...results] = await within(5010, other, first, ...repeats)
    expect([conflict, results]).toEqual(['IdConflictError', Array(65).fill({ paid: 1 })])
    expect([new Set(results).size, pool.asks.length]).toEqual([65, 2])
  })

  test('share one poll of an id that is held elsewhere, and go on when the poller leaves', async () => {
    const { inbox, pool } = await openOnPool()
    const held = heldHandler()
    const elsewhere = settled(inbox.receive('a', held.handler))
    const poller = inbox.once('a', refuse, { timeoutMs: 500 })
    const handler = vi.fn(() => 1)
    const repeats = numbered(0, 64).map(() => inbox.once('a', handler))
    expect(await within(2000, poller)).toEqual(['TimeoutError'])
    expect(pool.asks.length).toBeLessThan(50)
    expect(pool.asks.slice(2).every(({ wasBusy }) => wasBusy)).toBe(true)
    held.fail(new Error('refused'))
    expect(await within(300, elsewhere, ...repeats)).toEqual(['Error', ...Array(64).fill(1)])
    expect(handler).toHaveBeenCalledOnce()
  })

  test('get no answer that was read before they began', async () => {
    const { inbox } = await openOnPool()
    const first = inbox.once('a', () => 'old')
    await within(10, first)
    const early = inbox.once('a', refuse)
    await vi.advanceTimersByTimeAsync(0)
    await inbox.forget('a')
    const late = inbox.once('a', () => 'new')
    expect(await within(10, early, late)).toEqual(['old', 'new'])
  })
})

describe('overload', () => {
  /** The calls that complete in each second, once the queue has filled. */
  async function goodput(inbox, perSecond, handlerMs, firstId = 0) {
    const offer = async (ids) => {
      for (const id of ids) {
        inbox.receive(id, () => sleep(handlerMs()), { timeoutMs: 1000 }).catch(nothing)
        await vi.advanceTimersByTimeAsync(1000 / perSecond)
      }
      return inbox.stats().handled
    }
    const ids = numbered(firstId, 10 * perSecond)
    const before = await offer(ids.slice(0, 5 * perSecond))
    return ((await offer(ids.slice(5 * perSecond))) - before) / 5
  }

  test('leaves most of the capacity, also when handlers vary or grow slower', async () => {
    const { inbox } = await openOnPool()
    const random = seededRandom(1)
    expect(await goodput(inbox, 200, () => 100)).toBeGreaterThan(90)
    expect(await goodput(inbox, 200, () => 200 * random(), 10_000)).toBeGreaterThan(90)
    expect(await goodput(inbox, 200, () => 500, 20_000)).toBeGreaterThan(18)
  })

  test('a burst that fits its deadline loses no call', async () => {
    const { inbox } = await openOnPool()
    const calls = numbered(0, 90).map((id) =>
      inbox.receive(id, () => sleep(100), { timeoutMs: 1000 }),
    )
    expect(await within(1000, ...calls)).toEqual(Array(90).fill('handled'))
  })
})

test('settings follow a store that learns of a change, and its ids are not counted as none', async () => {
  const { inbox, pool } = await openOnPool()
  pool.store.settings = { ...pool.store.settings, retentionMs: 5 }
  pool.store.stats = undefined
  expect(inbox.settings.retentionMs).toBe(5)
  expect(inbox.stats()).toMatchObject({ totalTracked: undefined, handled: 0 })
})

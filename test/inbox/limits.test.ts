import { getEventListeners } from 'node:events'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { MemoryStore } from '../../packages/core/src/inbox/memory-store.js'
import { Inbox } from '../../packages/core/src/index.js'
import { heldHandler, nothing, numbered, refuse } from './contract.js'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

const timedOut = { name: 'TimeoutError' }
const hang = () => new Promise(nothing)
const settled = (call) => call.catch((error) => error)

async function hold(inbox, id, options) {
  const held = heldHandler()
  const handler = vi.fn(held.handler)
  const outcome = settled(inbox.receive(id, handler, options))
  await held.started
  return { ...held, outcome, signal: handler.mock.lastCall[0].signal }
}

/** An Inbox in memory, whose claims pass through `change`. */
function openWith(change, members = {}) {
  const open = (context) => {
    const store = new MemoryStore(context.defaults, context)
    const claim = store.claim.bind(store)
    return Object.assign(store, members, { claim: (...args) => change(claim(...args)) })
  }
  return Inbox.open({ store: { open } })
}

test.each([
  ['finishes', (first) => first.finish(), 'duplicate'],
  ['fails', (first) => first.fail(new Error('refused')), 'handled'],
])('waitMs waits out a copy that %s', async (_, end, outcome) => {
  const inbox = await Inbox.open()
  const first = await hold(inbox, 'm1')
  const copy = inbox.receive('m1', nothing, { waitMs: 60_000 })
  await vi.advanceTimersByTimeAsync(30_000)
  end(first)
  await vi.advanceTimersByTimeAsync(250)
  expect(await copy).toBe(outcome)
  expect(inbox.stats().busy).toBe(0)
})

test('after waitMs the outcome is busy, counted once', async () => {
  const inbox = await Inbox.open()
  await hold(inbox, 'm1')
  const done = vi.fn()
  inbox.receive('m1', refuse, { waitMs: 1000 }).then(done)
  await vi.advanceTimersByTimeAsync(999)
  expect(done).not.toHaveBeenCalled()
  await vi.advanceTimersByTimeAsync(1)
  expect(done).toHaveBeenCalledWith('busy')
  expect(inbox.stats().busy).toBe(1)
})

test('a batch that waits holds none of its ids meanwhile', async () => {
  const inbox = await Inbox.open()
  const first = await hold(inbox, 'b')
  const batch = inbox.receiveBatch(['a', 'b', 'c'], nothing, { waitMs: 1000 })
  await vi.advanceTimersByTimeAsync(100)
  expect(await inbox.receive('a', nothing)).toBe('handled')
  first.finish()
  await vi.advanceTimersByTimeAsync(100)
  expect(await batch).toEqual(['duplicate', 'duplicate', 'handled'])
})

test('without a transaction there is no deadline by default', async () => {
  const first = await hold(await Inbox.open(), 'm1', {})
  expect(vi.getTimerCount()).toBe(0)
  first.finish()
  expect(await first.outcome).toBe('handled')
})

test('a handler that ends after its deadline neither commits nor frees the next claim', async () => {
  const inbox = await Inbox.open()
  const late = await hold(inbox, 'm1', { timeoutMs: 1000 })
  await vi.advanceTimersByTimeAsync(1000)
  expect(await late.outcome).toMatchObject(timedOut)
  expect(late.signal.reason).toMatchObject(timedOut)
  await hold(inbox, 'm1')
  late.finish()
  await vi.advanceTimersByTimeAsync(1)
  expect(await inbox.receive('m1', refuse)).toBe('busy')
})

test('close does not wait for a batch past its deadline', async () => {
  const inbox = await Inbox.open()
  const batch = settled(inbox.receiveBatch(['a', 'b'], hang, { timeoutMs: 10 }))
  await Promise.all([inbox.close(), vi.advanceTimersByTimeAsync(10)])
  expect(await batch).toMatchObject(timedOut)
  expect(inbox.stats()).toMatchObject({ failed: 2, inFlight: 0 })
})

test('the deadline does not interrupt a commit', async () => {
  const slowly = () => new Promise((resolve) => setTimeout(resolve, 50))
  const inbox = await openWith((claim) => ({ ...claim, commit: slowly }))
  const outcome = inbox.receive('m1', async () => {}, { timeoutMs: 10 })
  await vi.advanceTimersByTimeAsync(50)
  expect(await outcome).toBe('handled')
})

test('a claim that comes after the deadline is released before the store closes', async () => {
  const events = []
  const late = (claim) =>
    new Promise((resolve) =>
      setTimeout(resolve, 50, { ...claim, release: () => events.push('release') }),
    )
  const inbox = await openWith(late, { close: () => events.push('close') })
  const outcome = settled(inbox.receive('m1', refuse, { timeoutMs: 10 }))
  await vi.advanceTimersByTimeAsync(10)
  expect(await outcome).toMatchObject(timedOut)
  await Promise.all([inbox.close(), vi.advanceTimersByTimeAsync(40)])
  expect(events).toEqual(['release', 'close'])
})

test('a handler that blocks past its deadline is undone if it can be, and otherwise counts', async () => {
  const block = () => void vi.advanceTimersByTime(20)
  const undoing = await openWith((claim) => ({ ...claim, transaction: {} }))
  await expect(undoing.receive('m1', block, { timeoutMs: 10 })).rejects.toMatchObject(timedOut)
  expect(await undoing.has('m1')).toBe(false)
  expect(await (await Inbox.open()).receive('m1', block, { timeoutMs: 10 })).toBe('handled')
})

test('a signal ends a wait, and asks a handler to stop without freeing its id', async () => {
  const [inbox, stop] = [await Inbox.open(), new AbortController()]
  const options = { signal: stop.signal, waitMs: Infinity }
  const first = await hold(inbox, 'm1', options)
  const copy = settled(inbox.receive('m1', refuse, options))
  await vi.advanceTimersByTimeAsync(5)
  stop.abort('stopping')
  expect([await copy, first.signal.reason]).toEqual(['stopping', 'stopping'])
  expect(await inbox.receive('m1', refuse)).toBe('busy')
  first.finish()
  expect(await first.outcome).toBe('handled')
  await expect(inbox.receive('m2', refuse, options)).rejects.toBe('stopping')
})

test('the handler’s signal fires for a lost hold, beside the caller’s', async () => {
  const lost = new AbortController()
  const inbox = await openWith((claim) => ({ ...claim, signal: lost.signal }))
  const { signal } = await hold(inbox, 'm1', { signal: new AbortController().signal })
  lost.abort('lost')
  expect(signal.reason).toBe('lost')
})

test('a repeat does not wait for a handler whose hold was lost', async () => {
  const claims = []
  const inbox = await openWith((claim) => {
    claims.push(claim)
    return { ...claim, signal: new AbortController().signal }
  })
  inbox.once('m1', hang)
  const repeat = inbox.once('m1', () => 2)
  await vi.advanceTimersByTimeAsync(1000)
  claims[0].release()
  await vi.advanceTimersByTimeAsync(250)
  expect(await repeat).toBe(2)
})

test('calls that share a signal add one listener, and leave no listener or timer', async () => {
  const [inbox, { signal }] = [await Inbox.open(), new AbortController()]
  const calls = numbered(0, 100).map((id) => inbox.receive(id, nothing, { signal, timeoutMs: 10 }))
  expect(getEventListeners(signal, 'abort')).toHaveLength(1)
  await Promise.all(calls)
  expect([getEventListeners(signal, 'abort').length, vi.getTimerCount()]).toEqual([0, 0])
})

test.each([
  [{ waitMs: -1 }, 'waitMs must'],
  [{ timeoutMs: 0 }, 'timeoutMs must'],
  [{ signal: {} }, 'signal must'],
  [{ deadline: 5 }, 'Unknown setting: deadline'],
  [null, 'options must'],
])('the options %j are refused', async (options, words) => {
  const inbox = await Inbox.open()
  await expect(inbox.receive('m1', nothing, options)).rejects.toThrow(words)
  await expect(inbox.receiveBatch(['m1'], nothing, options)).rejects.toThrow(words)
  expect(inbox.stats()).toMatchObject({ handled: 0, inFlight: 0 })
})

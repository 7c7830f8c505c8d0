import { setImmediate as turn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/inbox/inbox.js'
import { VersionQueue } from '../../src/apps/follow/version-queue.js'

async function open(overrides = {}) {
  const log = { handled: [], skipped: [], fatal: [] }
  const queue = new VersionQueue({
    inbox: overrides.inbox ?? (await Inbox.open({ retentionMs: Infinity })),
    saveLatest: async () => {},
    staleAfterMs: 60_000,
    handle: async ({ version }) => void log.handled.push(version),
    emit: ({ type, version }) => type === 'skipped' && log.skipped.push(version),
    onFatal: (error) => log.fatal.push(error),
    ...overrides,
  })
  const offer = (version) => queue.offer({ version, root: `root ${version}` })
  async function settle() {
    while (queue.status().waiting > 0) await turn()
  }
  return { queue, offer, settle, ...log }
}

test('a full queue skips its oldest waiting versions, and keeps the newest', async () => {
  const { queue, offer, settle, handled, skipped } = await open()
  for (let version = 1; version <= 1000; version++) offer(version)
  expect(queue.status().waiting).toBe(65)
  await settle()
  expect(handled).toEqual([1, ...Array.from({ length: 64 }, (_, index) => 937 + index)])
  expect(skipped).toHaveLength(935)
})

test('a run may take any time until a newer version waits, and then gives way to the newest', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => vi.useRealTimers())
  const started = []
  const { queue, offer, skipped, fatal } = await open({
    handle: ({ version }, signal) =>
      new Promise((_, reject) => {
        started.push(version)
        signal.onabort = () => reject(signal.reason)
      }),
  })
  offer(1)
  offer(1)
  await vi.advanceTimersByTimeAsync(3_600_000)
  for (const version of [2, 3, 4]) offer(version)
  await vi.advanceTimersByTimeAsync(59_999)
  expect(started).toEqual([1])
  await vi.advanceTimersByTimeAsync(3_600_000)
  offer(5)
  await queue.stop()
  expect({ started, skipped, fatal }).toEqual({ started: [1, 4], skipped: [1, 2, 3], fatal: [] })
  expect(vi.getTimerCount()).toBe(0)
})

test('a version that comes just as a run ends gets no time limit from that run', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => vi.useRealTimers())
  for (let ticks = 0; ticks < 30; ticks++) {
    const first = Promise.withResolvers()
    const { offer } = await open({
      handle: ({ version }) => (version === 1 ? first.promise : new Promise(() => {})),
    })
    offer(1)
    await turn()
    first.resolve()
    for (let tick = 0; tick < ticks; tick++) await undefined
    offer(2)
    await turn()
    expect(vi.getTimerCount()).toBe(0)
  }
})

test('a version that cannot be saved is not handled, and ends the queue', async () => {
  const error = new Error('disk full')
  const { offer, settle, handled, fatal } = await open({ saveLatest: () => Promise.reject(error) })
  offer(1)
  await settle()
  offer(2)
  await settle()
  expect({ handled, fatal }).toEqual({ handled: [], fatal: [error] })
})

test('under any repeats, failures and restarts, versions rise and the highest is handled', async () => {
  const step = fc.oneof(
    { arbitrary: fc.integer({ min: 1, max: 12 }), weight: 4 },
    fc.constantFrom('turn', 'fail', 'restart'),
  )
  const holds = async (steps) => {
    const done = []
    let failures = 0
    let running = 0
    const shared = {
      inbox: await Inbox.open({ retentionMs: Infinity }),
      async saveLatest(latest) {
        shared.latest = latest
      },
      async handle({ version }) {
        expect(++running).toBe(1)
        await turn()
        running--
        if (failures > 0 && failures--) throw new Error('failed')
        done.push(version)
      },
      onFatal: (error) => done.push(error),
    }
    let run = await open(shared)
    for (const next of steps) {
      if (next === 'turn') await turn()
      else if (next === 'fail') failures++
      else if (next === 'restart') run = await run.queue.stop().then(() => open(shared))
      else run.offer(next)
    }
    await run.settle()
    failures = 0
    run.offer(12)
    await run.settle()
    expect(done).toEqual([...new Set(done)].sort((a, b) => a - b))
    expect(done.filter(Number.isInteger)).toEqual(done)
    expect(done.at(-1)).toBe(12)
  }
  const runs = fc.array(step, { maxLength: 40, size: 'max' })
  await fc.assert(fc.asyncProperty(runs, holds), { seed: 1, numRuns: 300 })
})

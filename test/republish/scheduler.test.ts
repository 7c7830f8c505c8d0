import assert from 'node:assert/strict'
import { describe, expect, test } from 'vitest'
import { RepublishScheduler } from '../../packages/core/src/index.js'
import { liveBytes } from '../support/live-bytes.js'
import { seededRandom } from '../support/random.js'

const MINUTE_MS = 60_000
const hashOf = (number, length = 34) => {
  const hash = new Uint8Array(length)
  new DataView(hash.buffer).setUint32(length - 4, number)
  return hash
}
const hashesBelow = (count) => Array.from({ length: count }, (_, number) => hashOf(number))

/** The scheduler written the slow and obvious way. */
class Model {
  due = new Map()
  announced = new Set()

  constructor({ now, random, timing }) {
    this.now = now
    this.draw = (kind, hash) =>
      this.scheduleAt(hash, timing[kind](hash, now(), random, this.isAnnounced(hash)))
  }

  scheduleAt = (hash, dueAtMs) => void this.due.set(hash.join(), { hash, dueAtMs })
  scheduleSteady = (hash) => this.draw('steady', hash)
  scheduleSteadyIfAbsent = (hash) => this.drawIfAbsent('steady', hash)
  seedColdStart = (hashes) => hashes.filter((hash) => this.drawIfAbsent('coldStart', hash)).length
  markAnnounced = (hash) => void this.announced.add(hash.join())
  isAnnounced = (hash) => this.announced.has(hash.join())
  dueAt = (hash) => this.due.get(hash.join())?.dueAtMs
  inOrder = () => [...this.due.values()].sort((a, b) => a.dueAtMs - b.dueAtMs)
  nextDueAt = () => this.inOrder()[0]?.dueAtMs
  isEmpty = () => this.due.size === 0

  drawIfAbsent(kind, hash) {
    if (this.due.has(hash.join())) return false
    this.draw(kind, hash)
    return true
  }

  unschedule(hash) {
    this.due.delete(hash.join())
    this.announced.delete(hash.join())
  }

  shiftDueTimes(deltaMs) {
    for (const entry of this.due.values()) entry.dueAtMs += deltaMs
  }

  drainCycle({ limit = Infinity, lookaheadMs = 0, admit = () => true }) {
    const drained = []
    if (!(this.nextDueAt() <= this.now())) return drained
    for (const { hash, dueAtMs } of this.inOrder()) {
      if (drained.length === limit || dueAtMs > this.now() + lookaheadMs) break
      if (!admit(hash, dueAtMs <= this.now()) && dueAtMs > this.now()) break
      this.due.delete(hash.join())
      drained.push(hash)
    }
    return drained
  }
}

test.each([
  [12, 200, 300],
  [3000, 6, 600],
])('%i hashes behave as the model does', (count, seeds, steps) => {
  const hashes = Array.from({ length: count }, (_, at) => hashOf(at, [34, 34, 4, 128, 33][at % 5]))
  const timing = {
    steady: (_hash, nowMs, random) => nowMs + 50 + random() * 50,
    coldStart: (_hash, nowMs, random, announced) => nowMs + random() * (announced ? 90 : -20),
  }
  for (let seed = 0; seed < seeds; seed++) {
    const random = seededRandom(seed)
    const pick = (choices) => choices[Math.floor(random() * choices.length)]
    let nowMs = 0
    const options = () => ({ now: () => nowMs, random: seededRandom(~seed), timing })
    const [real, model] = [new RepublishScheduler(options()), new Model(options())]
    const both = (method, ...args) =>
      assert.deepEqual(real[method](...args), model[method](...args), `${method}, seed ${seed}`)
    const withEach = (method) => () => {
      for (let left = 1 + count / 100; left >= 1; left--) both(method, pick(hashes))
    }
    const actions = [
      ...['scheduleSteady', 'scheduleSteadyIfAbsent', 'unschedule', 'markAnnounced'].map(withEach),
      ...['isAnnounced', 'dueAt'].map(withEach),
      () => both('scheduleAt', pick(hashes), nowMs + (random() - 0.5) * 1e3),
      () =>
        both(
          'seedColdStart',
          Array.from({ length: count / 4 }, () => pick(hashes)),
        ),
      () => {
        nowMs += 20
        const drained = real.drainCycle({})
        assert.deepEqual(drained, model.drainCycle({}))
        const fates = ['scheduleSteady', 'scheduleSteady', 'markAnnounced', 'unschedule', 'dueAt']
        for (const hash of pick([drained, drained.toReversed()])) both(pick(fates), hash)
      },
      () => both('shiftDueTimes', pick([-8, 8])),
      () => both(pick(['nextDueAt', 'isEmpty'])),
      () => {
        nowMs += pick([0, 1, 10, 10, 200, -30])
        const admit = pick([undefined, (hash) => hash.at(-1) % 3 > 0, (_, isDue) => !isDue])
        both('drainCycle', {
          limit: pick([undefined, 0, 1, count / 4]),
          lookaheadMs: pick([undefined, 30]),
          admit,
        })
      },
    ]
    for (let step = 0; step < steps; step++) {
      pick(actions)()
      assert.deepEqual([real.size, real.announcedCount], [model.due.size, model.announced.size])
    }
    expect([...real.dueTimes().toSorted()]).toEqual(model.inOrder().map(({ dueAtMs }) => dueAtMs))
  }
})

describe('the default timing', () => {
  const hashes = hashesBelow(20_000)
  const dueMinutes = (scheduler) => hashes.map((hash) => scheduler.dueAt(hash) / MINUTE_MS)

  /** Kolmogorov and Smirnov's test, at a significance of 0.001. */
  function expectUniform(samples, least, most) {
    const shares = samples.map((sample) => (sample - least) / (most - least)).sort((a, b) => a - b)
    expect(shares[0]).toBeGreaterThanOrEqual(0)
    expect(shares.at(-1)).toBeLessThanOrEqual(1)
    const gap = Math.max(...shares.map((share, at) => Math.abs(share - at / shares.length)))
    expect(gap).toBeLessThan(1.95 / Math.sqrt(shares.length))
  }

  test('spreads a cold start evenly over 40 minutes', () => {
    const scheduler = new RepublishScheduler({ now: () => 0, random: seededRandom(1) })
    scheduler.seedColdStart(hashes)
    expectUniform(dueMinutes(scheduler), 0, 40)
  })

  test('spreads steady times evenly from 30 to 50 minutes, anew each cycle', () => {
    const scheduler = new RepublishScheduler({ now: () => 0, random: seededRandom(2) })
    const [first, second] = [0, 1].map(() => {
      for (const hash of hashes) scheduler.scheduleSteady(hash)
      expectUniform(dueMinutes(scheduler), 30, 50)
      return dueMinutes(scheduler)
    })
    expectUniform(
      second.filter((_, at) => first[at] < 35),
      30,
      50,
    )
  })
})

describe('callbacks', () => {
  function seeded(count) {
    let dueAtMs = -count
    const timing = { steady: () => 100, coldStart: () => dueAtMs++ }
    const scheduler = new RepublishScheduler({ now: () => 0, timing })
    const hashes = hashesBelow(count)
    scheduler.seedColdStart(hashes)
    return { scheduler, hashes, timing }
  }

  test('admit may ask about any hash', () => {
    const { scheduler, hashes } = seeded(5)
    const seen = []
    const admit = (hash) =>
      seen.push(scheduler.dueAt(hash)) > 0 && !scheduler.isAnnounced(hashes[4])
    expect(scheduler.drainCycle({ admit })).toEqual(hashes)
    expect([seen, scheduler.size]).toEqual([[-5, -4, -3, -2, -1], 0])
  })

  test('an admit that throws loses no hash, time or mark', () => {
    const { scheduler, hashes } = seeded(5)
    scheduler.markAnnounced(hashes[1])
    const admit = (hash) => hash.at(-1) < 3 || assert.fail('no route')
    expect(() => scheduler.drainCycle({ admit })).toThrow('no route')
    expect(hashes.map((hash) => scheduler.dueAt(hash))).toEqual([-5, -4, -3, -2, -1])
    expect(scheduler.isAnnounced(hashes[1])).toBe(true)
  })

  test('a timing may ask about another hash', () => {
    const { scheduler, hashes, timing } = seeded(2)
    timing.steady = () => scheduler.dueAt(hashes[0]) + 50
    scheduler.scheduleSteady(hashOf(9))
    expect([hashes[0], hashOf(9)].map((hash) => scheduler.dueAt(hash))).toEqual([-2, 48])
  })

  test.each([() => assert.fail('broken'), () => Number.NaN])(
    'a broken timing changes nothing',
    (steady) => {
      const { scheduler, hashes, timing } = seeded(1)
      timing.steady = steady
      for (const hash of [hashes[0], hashOf(9)])
        expect(() => scheduler.scheduleSteady(hash)).toThrow()
      expect([scheduler.size, scheduler.dueAt(hashes[0])]).toEqual([1, -1])
    },
  )
})

test('hashes are copied in and out, and a drain takes what is due this very moment', () => {
  const scheduler = new RepublishScheduler({ now: () => 0, random: () => 0 })
  const hash = hashOf(7)
  scheduler.markAnnounced(hash)
  scheduler.seedColdStart([hash])
  hash.fill(1)
  const [drained] = scheduler.drainCycle()
  expect(drained).toEqual(hashOf(7))
  drained.fill(2)
  expect(scheduler.isAnnounced(hashOf(7))).toBe(true)
})

test('bad input is refused by name', () => {
  const scheduler = new RepublishScheduler()
  expect(() => scheduler.scheduleSteady('abc')).toThrow(TypeError)
  expect(() => scheduler.markAnnounced(new Uint8Array(0))).toThrow(RangeError)
  expect(() => scheduler.seedColdStart([new Uint8Array(129)])).toThrow('1 to 128 bytes')
  for (const options of [
    { limit: -1 },
    { limit: 0.5 },
    { lookaheadMs: Number.NaN },
    { admit: 1 },
    { max: 1 },
  ]) {
    expect(() => scheduler.drainCycle(options)).toThrow(Object.keys(options)[0])
  }
  for (const options of [{ now: 1 }, { timing: {} }, { clock: 1 }]) {
    expect(() => new RepublishScheduler(options)).toThrow(Object.keys(options)[0])
  }
  expect([scheduler.size, scheduler.announcedCount]).toEqual([0, 0])
})

test('abort fires the signal', () => {
  const scheduler = new RepublishScheduler()
  expect(scheduler.signal.aborted).toBe(false)
  scheduler.abort()
  expect(scheduler.signal.aborted).toBe(true)
})

test('memory follows the hashes held, not the reschedules', async () => {
  const count = 130_000
  const before = await liveBytes()
  const scheduler = new RepublishScheduler({ now: () => 0 })
  for (let at = 0; at < 4 * count; at++) scheduler.scheduleSteady(hashOf(at % count))
  expect(((await liveBytes()) - before) / count).toBeLessThan(80)

  const dueAtMs = scheduler.dueAt(hashOf(0))
  scheduler.markAnnounced(hashOf(count))
  for (let at = 1; at < count; at++) scheduler.unschedule(hashOf(at))
  expect(((await liveBytes()) - before) / count).toBeLessThan(10)
  expect([scheduler.size, scheduler.dueAt(hashOf(0))]).toEqual([1, dueAtMs])
  expect(scheduler.isAnnounced(hashOf(count))).toBe(true)
})

test('hashes that are drained and never scheduled again leave nothing behind', async () => {
  const scheduler = new RepublishScheduler({ now: () => 0, random: () => 0 })
  const before = await liveBytes()
  for (let first = 0; first < 200_000; first += 1000) {
    scheduler.seedColdStart(Array.from({ length: 1000 }, (_, at) => hashOf(first + at)))
    assert.equal(scheduler.drainCycle().length, 1000)
  }
  expect((await liveBytes()) - before).toBeLessThan(1_000_000)
  expect(scheduler.isEmpty()).toBe(true)
})

import { describe, expect, it } from 'vitest'
import { sweepTiming } from '../../packages/core/src/index.js'
import { keyOfHash } from '../../sim/keys.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { hash, memoryProgress, never, range, setUp } from './harness.js'

const KEYS = 1_000
const CYCLE = 22 * HOUR
const LOOKAHEAD = CYCLE / 50

/** Key numbers double as positions, so keyspace order can be read off what was sent. */
const sweep = (options) => sweepTiming({ position: (bytes) => keyOfHash(bytes) / KEYS, ...options })
const startSweep = (options) =>
  setUp({ cached: range(KEYS), peers: ['a'], timing: sweep(), ...options }).start()
const wraps = (keys) => keys.filter((key, at) => key < keys[at - 1]).length

describe('a sweep', () => {
  it('sends a first pass in keyspace order at the catch-up rate', async () => {
    const rig = await startSweep({ timing: sweep({ catchUpPerSecond: 10 }) })
    await rig.run(50 * SECOND)
    expect(rig.keysSentTo('a').length).toBeLessThanOrEqual(510)
    await rig.run(51 * SECOND)
    expect(new Set(rig.keysSentTo('a')).size).toBe(KEYS)
    expect(wraps(rig.keysSentTo('a').slice(0, KEYS))).toBeLessThanOrEqual(1)
  })

  it('then sends each hash once a cycle, evenly', async () => {
    const rig = await startSweep()
    await rig.run(HOUR)
    rig.sends.length = 0
    await rig.run(3 * CYCLE)
    expect(Math.abs(rig.keysSentTo('a').length - 3 * KEYS)).toBeLessThanOrEqual(KEYS / 50 + 1)
    expect(Math.max(...rig.sends.map(({ keys }) => keys.length))).toBeLessThanOrEqual(KEYS / 50 + 1)
  })
})

describe('a clock step', () => {
  it('forward, as after a sleep, leaves a paced backlog', async () => {
    const rig = await startSweep({ timing: sweep({ catchUpPerSecond: 10 }) })
    await rig.run(HOUR)
    rig.sends.length = 0
    rig.clock.step(72 * HOUR)
    expect(rig.republisher.status()).toMatchObject({ overdue: KEYS, findable: false })
    await rig.run(50 * SECOND)
    expect(rig.keysSentTo('a').length).toBeLessThanOrEqual(510)
    await rig.run(90 * SECOND)
    expect(rig.republisher.status()).toMatchObject({ overdue: 0, findable: true })
  })

  it('forward, with no peers afterwards, does not pass for findable', async () => {
    const rig = await startSweep({ cached: range(50) })
    await rig.run(HOUR)
    rig.peers = []
    rig.clock.sleep(72 * HOUR)
    await rig.run(HOUR)
    expect(rig.republisher.status()).toMatchObject({ findable: false, failing: 50 })
  })

  it('back delays no hash, and times are still told by the wall clock', async () => {
    const rig = await startSweep()
    await rig.run(HOUR)
    const waitMs = rig.inspect(5).dueAtMs - rig.clock.now()
    rig.sends.length = 0
    rig.clock.step(-1_000 * HOUR)
    expect(rig.inspect(5).dueAtMs - rig.clock.now()).toBeCloseTo(waitMs, 0)
    await rig.run(waitMs + 1)
    expect(rig.keysSentTo('a')).toContain(5)
    await rig.run(CYCLE + LOOKAHEAD - waitMs)
    expect(new Set(rig.keysSentTo('a')).size).toBe(KEYS)
  })
})

describe('stop', () => {
  it('abandons walks, lookups and sends, rejects waiters, and leaves no timer', async () => {
    const rig = setUp({ cached: [1, 2] })
    let isListClosed = false
    rig.listOrigin = function* () {
      try {
        for (let key = 10; ; key++) yield hash(key)
      } finally {
        isListClosed = true
      }
    }
    rig.answer = never
    rig.receivers = (key) => (key === 1 ? Promise.resolve(['a']) : never())
    rig.republisher.start()
    const waits = Promise.allSettled([1, 2].map((key) => rig.republisher.announce(hash(key))))
    await rig.run(MINUTE, () => rig.sends.length > 0)
    await rig.republisher.stop()
    await rig.run(0)
    expect(rig.clock.pendingTimers).toBe(0)
    expect(rig.sends[0].signal.aborted).toBe(true)
    expect(isListClosed).toBe(true)
    expect((await waits).map(({ reason }) => reason.name)).toEqual(['AbortError', 'AbortError'])
    expect(() => rig.republisher.start()).toThrow(/stopped/)
  })

  it('does not wait past the deadline for a store that hangs', async () => {
    const rig = await startSweep({ progress: { ...memoryProgress(), save: never } })
    const stopped = rig.republisher.stop()
    await rig.run(30 * SECOND)
    await stopped
    expect(rig.eventsOf('fault')).toMatchObject([{ source: 'progress' }])
    expect(rig.clock.pendingTimers).toBe(0)
  })
})

describe('a restart', () => {
  async function restartAfter(downMs, prepare = async () => {}, options = {}) {
    const progress = memoryProgress()
    const first = await startSweep({ progress })
    await first.run(5 * HOUR)
    await prepare(first)
    await first.republisher.stop()
    await first.run(downMs)
    // Another seed, so that only the saved cursor can make the two sweeps agree.
    const second = await startSweep({ progress, clock: first.clock, random: () => 0.9, ...options })
    await second.run(MINUTE)
    return { first, second, progress }
  }

  it('resumes at the cursor', async () => {
    const { first, second } = await restartAfter(0)
    const next = (first.keysSentTo('a').at(-1) + 1) % KEYS
    expect(second.republisher.status()).toMatchObject({ announced: KEYS, findable: true })
    await second.run(HOUR)
    expect(second.keysSentTo('a').slice(0, 3)).toEqual(range(3, next).map((key) => key % KEYS))
    expect(second.keysSentTo('a').length).toBeLessThan(KEYS / 10)
  })

  it('catches up on what the cursor passed while the node was down', async () => {
    const { second } = await restartAfter(CYCLE / 4)
    expect(Math.abs(second.keysSentTo('a').length - KEYS / 4)).toBeLessThanOrEqual(KEYS / 50 + 1)
  })

  it('sends what was never accepted, and what failed last time', async () => {
    const { second } = await restartAfter(
      0,
      async (first) => {
        first.answer = async (_receiver, keys) => keys.map((key) => key !== 3)
        await first.run(CYCLE + LOOKAHEAD)
      },
      { cached: [...range(KEYS), KEYS + 500] },
    )
    expect(second.keysSentTo('a')).toEqual(expect.arrayContaining([3, KEYS + 500]))
    expect(second.keysSentTo('a').length).toBeLessThan(KEYS / 10)
  })

  it('repeats what was on its way', async () => {
    let unconfirmed = [-1]
    const { second } = await restartAfter(0, async (first) => {
      first.answer = never
      const sends = first.sends.length
      await first.run(HOUR, () => first.sends.length > sends)
      unconfirmed = first.sends.at(-1).keys
    })
    expect(second.keysSentTo('a')).toEqual(expect.arrayContaining(unconfirmed))
  })

  it('trusts no acceptance whose records may have lapsed', async () => {
    const { second } = await restartAfter(72 * HOUR, undefined, { peers: [] })
    expect(second.republisher.status()).toMatchObject({ announced: 0, findable: false })
  })

  it('still sends everything after a long absence and then a start without peers', async () => {
    const { second, progress } = await restartAfter(72 * HOUR, undefined, { peers: [] })
    await second.run(HOUR)
    await second.republisher.stop()
    const third = await startSweep({ progress, clock: second.clock })
    await third.run(MINUTE)
    expect(new Set(third.keysSentTo('a')).size).toBe(KEYS)
  })

  it.each([
    ['everything', undefined, KEYS],
    ['one hash', hash(7), 1],
  ])('heeds a refresh of %s before the snapshot is read', async (_what, which, sent) => {
    const { second, progress } = await restartAfter(0)
    await second.republisher.stop()
    const { clock } = second
    const third = setUp({ cached: range(KEYS), peers: ['a'], timing: sweep(), progress, clock })
    third.republisher.start()
    third.republisher.refresh(which)
    await third.run(5 * SECOND)
    expect(new Set(third.keysSentTo('a')).size).toBe(sent)
  })

  it('does not count removed hashes as announced', async () => {
    const { second } = await restartAfter(0, undefined, { cached: [KEYS + 1], peers: [] })
    expect(second.republisher.status()).toMatchObject({ held: 1, announced: 0, findable: false })
  })

  it('trusts nothing under jitter from a store that keeps no due times', async () => {
    const { second } = await restartAfter(0, undefined, { timing: undefined, peers: [] })
    expect(second.republisher.status()).toMatchObject({ held: KEYS, announced: 0 })
  })

  it('goes on without a store that hangs', async () => {
    const rig = await startSweep({ progress: { ...memoryProgress(), cursor: never } })
    await rig.run(11 * MINUTE)
    expect(rig.eventsOf('fault')).toMatchObject([{ source: 'progress' }])
    expect(rig.republisher.status().findable).toBe(true)
  })

  it('forgets hashes that were removed while the node was down', async () => {
    const { second, progress } = await restartAfter(0, undefined, { cached: [1, 2] })
    await second.republisher.stop()
    expect(progress.keys).toEqual(new Set([1, 2]))
  })

  it('goes on from the cursor when the clock was set back meanwhile', async () => {
    const { second } = await restartAfter(0, async (first) => {
      await first.republisher.stop()
      first.clock.step(-500 * HOUR)
    })
    await second.run(CYCLE + LOOKAHEAD)
    expect(new Set(second.keysSentTo('a')).size).toBe(KEYS)
  })

  it('announces everything, and overwrites nothing, when the progress cannot be read', async () => {
    const progress = { ...memoryProgress(), cursor: () => Promise.reject(new Error('damaged')) }
    let saves = 0
    progress.save = async () => saves++
    const rig = await startSweep({ progress })
    await rig.run(HOUR)
    await rig.republisher.stop()
    expect(rig.eventsOf('fault')).toMatchObject([{ source: 'progress' }])
    expect(new Set(rig.keysSentTo('a')).size).toBe(KEYS)
    expect(saves).toBe(0)
  })

  it('saves what a failed write left unsaved', async () => {
    const progress = memoryProgress()
    const { save } = progress
    progress.save = () => Promise.reject(new Error('disk full'))
    const rig = await startSweep({ progress })
    await rig.run(MINUTE)
    progress.save = save
    await rig.run(MINUTE)
    expect(progress.keys.size).toBe(KEYS)
  })
})

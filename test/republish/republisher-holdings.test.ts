import { describe, expect, it } from 'vitest'
import { jitterTiming, Republisher } from '../../packages/core/src/index.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { deferred, hash, never, range, setUp } from './harness.js'

describe('start', () => {
  it('returns before the snapshot is read, then seeds both halves and reports the count', async () => {
    const rig = setUp({ cached: [1, 2], origin: [2, 3] })
    rig.republisher.start()
    expect(rig.republisher.status()).toMatchObject({ held: 0, seeding: true, findable: false })
    await rig.run(0)
    expect(rig.eventsOf('seeded')).toEqual([{ type: 'seeded', reason: 'start', added: 3 }])
    await rig.run(41 * MINUTE)
    expect(new Set(rig.keysSentTo('a'))).toEqual(new Set([1, 2, 3]))
    expect(rig.republisher.status()).toMatchObject({ held: 3, seeding: false, findable: true })
  })

  it('seeds one half when the other fails, reports the fault, and lists it again', async () => {
    const rig = setUp({ cached: [1], origin: [2] })
    const { listCached } = rig
    const error = new Error('disk')
    rig.listCached = () => {
      throw error
    }
    await rig.start()
    expect(rig.eventsOf('fault')).toEqual([{ type: 'fault', source: 'cached', error }])
    expect(rig.republisher.status()).toMatchObject({ held: 1, seeding: true })
    rig.listCached = listCached
    await rig.run(2 * SECOND)
    expect(rig.eventsOf('seeded').at(-1)).toEqual({ type: 'seeded', reason: 'retry', added: 1 })
  })

  it('announces one half while the other hangs', async () => {
    const rig = setUp({ origin: [2] })
    rig.listCached = async function* () {
      yield await never()
    }
    await rig.start()
    await rig.run(41 * MINUTE)
    expect(rig.keysSentTo('a')).toContain(2)
  })

  it('seeds the hashes listed after a malformed one', async () => {
    const rig = setUp()
    rig.listCached = () => [hash(1), new Uint8Array(0), hash(2)]
    await rig.start()
    expect(rig.republisher.status().held).toBe(2)
    expect(rig.eventsOf('fault')[0].error).toBeInstanceOf(RangeError)
  })

  it('lets the event loop turn during a long walk', async () => {
    const rig = setUp({ cached: range(20_000) })
    rig.republisher.start()
    const heldAtEachTurn = new Set()
    await rig.run(0, () => !heldAtEachTurn.add(rig.republisher.status().held))
    expect([...heldAtEachTurn].filter((held) => held < 20_000).length).toBeGreaterThan(2)
  })

  it('refuses bad settings by name', () => {
    expect(() => new Republisher({})).toThrow(/holdings/)
    expect(() => setUp({ batchSize: 0 })).toThrow(/batchSize/)
    expect(() => setUp({ bachSize: 1 })).toThrow(/Unknown setting: bachSize/)
    expect(() => setUp({ timing: { ...jitterTiming(), recordLifetimeMs: MINUTE } })).toThrow(
      /lapse/,
    )
  })
})

describe('a hash is added', () => {
  it('is published now, once, however often it is added', async () => {
    const rig = await setUp().start()
    rig.add(1, 1)
    await rig.run(0)
    const { dueAtMs } = rig.inspect(1)
    await rig.run(MINUTE)
    rig.add(1)
    await rig.run(MINUTE)
    expect(rig.timesSent(1)).toEqual([0])
    expect(rig.inspect(1)).toEqual({ announced: true, inFlight: false, dueAtMs, failures: 0 })
  })

  it('goes ahead of a backlog that fills the window', async () => {
    const rig = await setUp({ cached: range(2_000), maxInFlight: 500 }).start()
    rig.republisher.refresh()
    await rig.run(5 * SECOND)
    rig.add(9_999)
    await rig.run(2 * SECOND)
    expect(rig.inspect(9_999).announced).toBe(true)
    expect(rig.republisher.status().overdue).toBeGreaterThan(1_000)
  })

  it('sends wider coverage with its next cycle', async () => {
    const rig = await setUp({ peers: ['a'] }).start()
    rig.add(1)
    await rig.run(0)
    rig.coverage = () => Uint8Array.of(3)
    rig.add(1)
    await rig.run(50 * MINUTE)
    expect(rig.sends.map(({ records }) => records[0].coverage[0])).toEqual([1, 3])
    expect(rig.sends[1].atMs).toBeGreaterThanOrEqual(30 * MINUTE)
  })

  it('is unscheduled, and not sent, when it has no whole block', async () => {
    const rig = await setUp().start()
    rig.republisher.added(hash(1))
    await rig.run(HOUR)
    expect(rig.inspect(1)).toBeUndefined()
    expect(rig.sends).toEqual([])
  })

  it('is not lost when its first block lands while an empty coverage is being read', async () => {
    const rig = await setUp().start()
    const { coverage } = rig
    const read = deferred()
    rig.coverage = () => read.promise
    rig.republisher.added(hash(1))
    await rig.run(0)
    rig.coverage = coverage
    rig.add(1)
    read.resolve(new Uint8Array(0))
    await rig.run(0)
    expect(rig.inspect(1).announced).toBe(true)
  })

  it('is copied, so the caller may reuse its buffer', async () => {
    const rig = await setUp({ cached: [1] }).start()
    const buffer = Buffer.from(hash(1))
    rig.republisher.added(buffer)
    buffer.fill(7)
    await rig.run(0)
    expect(rig.keysSentTo('a')).toEqual([1])
  })
})

describe('a hash is evicted', () => {
  it('is neither marked nor rescheduled by an acceptance under way', async () => {
    const rig = await setUp({ peers: ['a'] }).start()
    const answer = deferred()
    rig.answer = () => answer.promise
    rig.add(1)
    await rig.run(0)
    rig.evict(1)
    answer.resolve([true])
    await rig.run(2 * HOUR)
    expect(rig.republisher.status()).toMatchObject({ held: 0, inFlight: 0 })
    expect(rig.sends).toHaveLength(1)
    rig.add(1)
    await rig.run(0)
    expect(rig.sends).toHaveLength(2)
  })

  it('is not sent by a drain that was reading its coverage', async () => {
    const rig = await setUp({ cached: [1] }).start()
    const read = deferred()
    rig.coverage = () => read.promise
    await rig.run(HOUR, () => rig.inspect(1).inFlight)
    rig.evict(1)
    read.resolve(Uint8Array.of(1))
    await rig.run(2 * HOUR)
    expect(rig.sends).toEqual([])
    expect(rig.inspect(1)).toBeUndefined()
  })

  it('leaves the queue of a receiver that it was waiting for', async () => {
    const rig = await setUp().start()
    rig.add(...range(100))
    await rig.run(0)
    rig.evict(99)
    await rig.run(MINUTE)
    expect(rig.keysSentTo('a')).toEqual(range(99))
  })
})

describe('a cycle comes due', () => {
  it('unschedules a hash whose coverage is empty', async () => {
    const rig = await setUp({ cached: [1] }).start()
    rig.cached.clear()
    await rig.run(HOUR)
    expect(rig.inspect(1)).toBeUndefined()
    expect(rig.sends).toEqual([])
  })

  it.each([
    ['throws', () => Promise.reject(new Error('disk'))],
    ['hangs', never],
    ['is no bitmap', () => true],
  ])('keeps a hash whose coverage %s, and tries again', async (_how, broken) => {
    const rig = await setUp({ cached: [1] }).start()
    const { coverage } = rig
    rig.coverage = broken
    await rig.run(45 * MINUTE)
    expect(rig.eventsOf('fault')[0].source).toBe('coverage')
    expect(rig.inspect(1).failures).toBeGreaterThan(0)
    rig.coverage = coverage
    await rig.run(5 * MINUTE)
    expect(rig.inspect(1)).toMatchObject({ announced: true, failures: 0 })
  })
})

describe('the event queue overflows', () => {
  it('seeds a new snapshot, and reports what that added', async () => {
    const rig = await setUp({ maxQueuedEvents: 4 }).start()
    rig.add(...range(10))
    await rig.run(0)
    expect(rig.eventsOf('seeded').slice(1)).toEqual([{ type: 'seeded', reason: 'lag', added: 6 }])
    await rig.run(41 * MINUTE)
    expect(rig.republisher.status().announced).toBe(10)
  })

  it('runs one snapshot at a time, and exactly one more for overflows during it', async () => {
    const rig = await setUp({ maxQueuedEvents: 1 }).start()
    const { listCached } = rig
    const gates = []
    rig.listCached = async function* () {
      const hashes = listCached()
      gates.push(deferred())
      await gates.at(-1).promise
      yield* hashes
    }
    for (const first of [0, 10, 20, 30]) {
      rig.add(first, first + 1)
      await rig.run(SECOND)
    }
    expect(gates).toHaveLength(1)
    gates[0].resolve()
    await rig.run(SECOND)
    gates[1].resolve()
    await rig.run(MINUTE)
    expect(gates).toHaveLength(2)
    expect(rig.eventsOf('seeded').map(({ added }) => added)).toEqual([0, 1, 3])
  })
})

it('seeds the origin alone at each rescan', async () => {
  const rig = await setUp({ rescanIntervalMs: MINUTE }).start()
  rig.cached.add(1)
  rig.origin.add(2)
  await rig.run(2 * MINUTE)
  expect(rig.eventsOf('seeded').slice(1)).toEqual([
    { type: 'seeded', reason: 'rescan', added: 1 },
    { type: 'seeded', reason: 'rescan', added: 0 },
  ])
  expect(rig.inspect(1)).toBeUndefined()
  expect(rig.inspect(2)).toBeDefined()
})

it('gives up on a list that stalls, and goes on rescanning', async () => {
  const rig = await setUp().start()
  const { listOrigin } = rig
  rig.listOrigin = async function* () {
    rig.listOrigin = listOrigin
    yield await never()
  }
  rig.origin.add(1)
  await rig.run(3 * HOUR)
  expect(rig.eventsOf('fault')).toMatchObject([
    { source: 'origin', error: { name: 'TimeoutError' } },
  ])
  expect(rig.inspect(1).announced).toBe(true)
})

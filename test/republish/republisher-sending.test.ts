import { describe, expect, it } from 'vitest'
import { jitterTiming } from '../../packages/core/src/index.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { hash, never, range, setUp } from './harness.js'

const unlimited = (options) => jitterTiming({ receiverRate: 'unlimited', ...options })
const refuse = async (_receiver, keys) => keys.map(() => false)
const gaps = (times) => times.slice(1).map((atMs, at) => atMs - times[at])

describe('batches', () => {
  it('hold 256 records at most, and group them by receiver', async () => {
    const rig = await setUp({ timing: unlimited() }).start()
    rig.knownReceivers = (key) => ['all', key % 2 ? 'odd' : 'even']
    rig.add(...range(600))
    await rig.run(0)
    const sizes = (name) => rig.sends.filter((s) => s.receiver === name).map((s) => s.keys.length)
    expect(sizes('all')).toEqual([256, 256, 88])
    expect(sizes('odd')).toEqual([256, 44])
    expect(rig.republisher.status()).toMatchObject({ receivers: 3, recordsAccepted: 1_200 })
    expect(rig.republisher.status().replicas[2]).toBe(600)
  })

  it('keep to the rate of each receiver', async () => {
    const rig = await setUp({ peers: ['a'] }).start()
    rig.add(...range(640))
    await rig.run(MINUTE)
    let sent = 0
    for (const { keys, atMs } of rig.sends) {
      sent += keys.length
      expect(sent).toBeLessThanOrEqual(40 + (20 * atMs) / SECOND)
    }
    expect(sent).toBe(640)
    expect(rig.sends.at(-1).atMs).toBeLessThan(31 * SECOND)
  })

  it('run no more than the set number at once', async () => {
    const rig = await setUp({ peers: range(20).map(String), maxConcurrentSends: 3 }).start()
    const { answer } = rig
    rig.answer = (...send) => rig.clock.wait(SECOND).then(() => answer(...send))
    rig.add(1)
    await rig.run(MINUTE)
    expect(rig.sends.map(({ atMs }) => atMs / SECOND)).toEqual(
      range(20).map((n) => Math.floor(n / 3)),
    )
  })

  it('are filled from the look-ahead, up to 32 records for a receiver', async () => {
    const rig = setUp({ cached: range(2_000) })
    rig.knownReceivers = () => ['a']
    await rig.start()
    await rig.run(25 * MINUTE)
    expect(new Set(rig.sends.map(({ keys }) => keys.length))).toEqual(new Set([32]))
  })

  it('are not filled again within two seconds', async () => {
    const timing = unlimited({ intervalMs: 40 * SECOND, lookaheadMs: 20 * SECOND })
    const rig = setUp({ cached: range(2_000), timing })
    rig.knownReceivers = () => ['a']
    await rig.start()
    await rig.run(25 * SECOND)
    const filled = rig.sends.filter(({ keys }) => keys.length > 16).map(({ atMs }) => atMs)
    expect(filled.length).toBeGreaterThan(5)
    expect(Math.min(...gaps(filled))).toBeGreaterThanOrEqual(2 * SECOND)
  })
})

describe('a receiver that fails', () => {
  // One that fails at once is resting after the first slice of 512, and is given no more.
  it.each([
    ['rejects', () => Promise.reject(new Error('reset')), 512],
    ['hangs', never, 1_000],
    ['gives too few answers', async () => [], 512],
  ])('is replaced by the next closest when it %s', async (_how, broken, recordsFailed) => {
    const timing = unlimited({ replicas: 2 })
    const rig = await setUp({ peers: ['a', 'b', 'c', 'd'], timing }).start()
    const { answer } = rig
    rig.answer = (receiver, keys) => (receiver === 'a' ? broken() : answer(receiver, keys))
    rig.add(...range(1_000))
    await rig.run(31 * SECOND)
    expect(rig.keysSentTo('a')).toHaveLength(256)
    expect(rig.keysSentTo('b')).toHaveLength(1_000)
    expect(rig.keysSentTo('c')).toHaveLength(1_000)
    expect(rig.keysSentTo('d')).toEqual([])
    expect(rig.republisher.status()).toMatchObject({ inFlight: 0, recordsFailed })
  })

  it('has its send aborted at the deadline, and is used again after a rest', async () => {
    const rig = await setUp({ sendTimeoutMs: 5 * SECOND }).start()
    const { answer } = rig
    rig.answer = (receiver, keys) => (receiver === 'a' ? never() : answer(receiver, keys))
    rig.add(1)
    await rig.run(5 * SECOND)
    expect(rig.sends[0].signal.reason.name).toBe('TimeoutError')
    rig.answer = answer
    rig.add(2)
    await rig.run(SECOND)
    rig.add(3)
    await rig.run(0)
    expect(rig.keysSentTo('a')).toEqual([1, 3])
  })

  it('makes no other miss a turn by being over a cycle behind', async () => {
    const timing = unlimited()
    const rig = await setUp({ cached: range(400), timing, batchSize: 1 }).start()
    const { answer } = rig
    rig.answer = async (receiver, keys) => {
      if (receiver === 'b') await rig.clock.wait(20 * SECOND)
      return answer(receiver, keys)
    }
    await rig.run(4 * HOUR)
    for (const key of range(400)) {
      const times = [...rig.timesSent(key), rig.clock.elapsedMs]
      expect(Math.max(...gaps(times))).toBeLessThanOrEqual(50 * MINUTE + SECOND)
    }
  })

  it('holds up no other by being slow, even once the window is full', async () => {
    const timing = unlimited()
    const rig = setUp({
      cached: range(5_000),
      peers: ['a', 'b', 'slow'],
      timing,
      maxInFlight: 1_000,
      batchSize: 10,
    })
    const { answer } = rig
    rig.answer = async (receiver, keys) => {
      if (receiver === 'slow') await rig.clock.wait(20 * SECOND)
      return answer(receiver, keys)
    }
    await rig.start()
    rig.republisher.refresh()
    await rig.run(3 * MINUTE)
    expect(new Set(rig.keysSentTo('a')).size).toBe(5_000)
    expect(rig.keysSentTo('slow').length).toBeLessThanOrEqual(100)
  })
})

describe('when no receiver accepts', () => {
  it('tries again with a capped backoff, and counts no success', async () => {
    const rig = await setUp().start()
    rig.answer = refuse
    rig.add(1)
    await rig.run(20 * MINUTE)
    expect(
      gaps(rig.timesSent(1))
        .slice(0, 10)
        .map((gap) => Math.round(gap / SECOND)),
    ).toEqual([1, 2, 4, 8, 16, 32, 64, 128, 150, 150])
    expect(rig.republisher.status()).toMatchObject({ announced: 0, failing: 1, findable: false })
  })

  it('lets hashes that are always refused starve no other', async () => {
    const rig = setUp({
      cached: range(300),
      timing: unlimited(),
      maxInFlight: 8,
      maxQueuedEvents: 1,
    })
    rig.answer = async (_receiver, keys) => keys.map((key) => key >= 200)
    await rig.start()
    await rig.run(41 * MINUTE)
    expect(rig.republisher.status()).toMatchObject({ announced: 100, offline: false })
  })

  it('only probes while there are no peers, and sends all when they return', async () => {
    const rig = await setUp({ cached: range(20_000), peers: [], timing: unlimited() }).start()
    let lookups = 0
    const { receivers } = rig
    rig.receivers = (...query) => {
      lookups++
      return receivers(...query)
    }
    await rig.run(HOUR)
    expect(lookups).toBeLessThan(40 * 256)
    expect(rig.republisher.status()).toMatchObject({
      announced: 0,
      offline: true,
      keepingUp: false,
    })
    rig.peers = ['a']
    rig.republisher.peersAvailable()
    await rig.run(21 * SECOND)
    expect(rig.republisher.status()).toMatchObject({
      announced: 20_000,
      offline: false,
      failing: 0,
    })
    expect(rig.events.map(({ type }) => type).filter((type) => type.endsWith('line'))).toEqual([
      'offline',
      'online',
    ])
  })

  it('gives up on a lookup at its deadline, and tries again', async () => {
    const rig = await setUp().start()
    const { receivers } = rig
    rig.receivers = never
    rig.add(1)
    await rig.run(SECOND)
    rig.receivers = receivers
    await rig.run(2 * MINUTE + 2 * SECOND)
    expect(rig.eventsOf('fault')).toMatchObject([
      { source: 'lookup', error: { name: 'TimeoutError' } },
    ])
    expect(rig.inspect(1).announced).toBe(true)
  })

  it('stops calling content findable once its records may have lapsed', async () => {
    const rig = await setUp().start()
    rig.add(1)
    await rig.run(0)
    expect(rig.republisher.status().findable).toBe(true)
    rig.answer = refuse
    await rig.run(HOUR)
    expect(rig.republisher.status()).toMatchObject({ announced: 1, findable: false })
  })
})

describe('announce', () => {
  it('resolves at the first acceptance, for every caller', async () => {
    const rig = await setUp({ cached: [1] }).start()
    const { answer } = rig
    rig.answer = (receiver, keys) => (receiver === 'a' ? never() : answer(receiver, keys))
    const both = Promise.all([rig.republisher.announce(hash(1)), rig.republisher.announce(hash(1))])
    await rig.run(0)
    await both
    expect(rig.keysSentTo('b')).toEqual([1])
  })

  it('rejects on abort, and the hash stays queued', async () => {
    const rig = await setUp({ cached: [1], peers: [] }).start()
    const controller = new AbortController()
    const announced = rig.republisher.announce(hash(1), controller)
    await rig.run(MINUTE)
    controller.abort()
    await expect(announced).rejects.toMatchObject({ name: 'AbortError' })
    rig.peers = ['a']
    await rig.run(3 * MINUTE)
    expect(rig.inspect(1).announced).toBe(true)
  })

  it('rejects for a hash that is not held, or is evicted meanwhile', async () => {
    const rig = await setUp({ cached: [2], peers: [] }).start()
    const outcomes = Promise.allSettled([1, 2].map((key) => rig.republisher.announce(hash(key))))
    await rig.run(SECOND)
    rig.evict(2)
    expect((await outcomes).map(({ reason }) => reason.name)).toEqual([
      'NotHeldError',
      'NotHeldError',
    ])
  })

  it('waits for a new acceptance of a hash that has been failing', async () => {
    const rig = await setUp({ cached: [1] }).start()
    await rig.run(HOUR)
    rig.peers = []
    await rig.run(5 * HOUR)
    let isResolved = false
    const announced = rig.republisher.announce(hash(1)).then(() => {
      isResolved = true
    })
    await rig.run(MINUTE)
    expect(isResolved).toBe(false)
    rig.peers = ['a']
    await rig.run(3 * MINUTE)
    await announced
  })

  it('loses nothing to a full event queue', async () => {
    const rig = await setUp({ cached: range(30), maxQueuedEvents: 2 }).start()
    const all = Promise.all(range(30).map((key) => rig.republisher.announce(hash(key))))
    await rig.run(SECOND)
    await all
    expect(rig.republisher.status().announced).toBe(30)
  })

  it('in bulk skips what is announced, passes over what is not held, and is not paced', async () => {
    const timing = unlimited({ catchUpPerSecond: 1 })
    const rig = await setUp({ timing }).start()
    rig.add(0)
    await rig.run(0)
    rig.cached = new Set(range(5_000))
    const all = rig.republisher.announceAll([...range(5_001), 7].map((key) => hash(key)))
    await rig.run(0)
    await all
    expect(rig.keysSentTo('a').sort((a, b) => a - b)).toEqual(range(5_000))
  })

  it('in bulk rejects a malformed hash', async () => {
    const rig = await setUp().start()
    await expect(rig.republisher.announceAll(['bafy'])).rejects.toThrow(TypeError)
  })
})

describe('status', () => {
  it.each([
    ['catch-up rate', unlimited({ catchUpPerSecond: 1 }), 1],
    ['receivers’ rate', jitterTiming({ receiverRate: { recordsPerSecond: 2, burst: 4 } }), 2],
  ])('reports demand above the %s, once', async (_limit, timing, allowedPerSecond) => {
    const rig = await setUp({ cached: range(7_200), timing }).start()
    await rig.run(5 * MINUTE)
    expect(rig.eventsOf('overloaded')).toEqual([
      { type: 'overloaded', demandPerSecond: 3, allowedPerSecond },
    ])
    expect(rig.republisher.status().keepingUp).toBe(false)
  })

  it('is not keeping up while records queue for the only receiver', async () => {
    const rig = await setUp({ cached: range(400), peers: ['a'], batchSize: 1 }).start()
    rig.answer = () => rig.clock.wait(20 * SECOND).then(() => [true])
    await rig.run(30 * MINUTE)
    expect(rig.republisher.status()).toMatchObject({ overdue: 0, keepingUp: false })
  })

  it('forecasts the next interval', async () => {
    const rig = await setUp({ cached: range(4_000) }).start()
    for (const count of rig.republisher.forecast(4))
      expect(Math.abs(count - 1_000)).toBeLessThan(100)
  })
})

it('refreshes one held hash on request, and no other', async () => {
  const rig = await setUp().start()
  rig.add(1, 2)
  await rig.run(MINUTE)
  rig.republisher.refresh(hash(1))
  rig.republisher.refresh(hash(3))
  await rig.run(0)
  expect(rig.keysSentTo('a')).toEqual([1, 2, 1])
  expect(rig.inspect(3)).toBeUndefined()
})

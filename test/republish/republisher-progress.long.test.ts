import { describe, expect, it } from 'vitest'
import { jitterTiming, sweepTiming } from '../../packages/core/src/index.js'
import { keyOfHash } from '../../sim/keys.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { deferred, hash, memoryProgress, never, range, setUp, timedProgress } from './harness.js'

const sweep = (options) =>
  sweepTiming({ position: (bytes) => (keyOfHash(bytes) % 1_000) / 1_000, ...options })
const hourly = (options) => sweep({ intervalMs: HOUR, recordLifetimeMs: 2 * HOUR, ...options })
const broken = () => Promise.reject(new Error('disk'))

function start(options) {
  const rig = setUp({ cached: range(100), peers: ['a'], timing: hourly(), ...options })
  rig.knownReceivers = () => rig.peers
  return rig.start()
}

describe('the saved progress', () => {
  it('forgets every one of 150,000 hashes evicted at once', async () => {
    const progress = memoryProgress()
    const cached = range(150_000)
    const first = await start({ cached, progress, timing: hourly({ catchUpPerSecond: 1e6 }) })
    await first.run(5 * SECOND)
    expect(progress.keys.size).toBe(150_000)
    for (const key of cached) first.evict(key)
    await first.run(3 * HOUR)
    await first.republisher.stop()
    expect(progress.keys.size).toBe(0)
    const second = await start({ cached, progress, clock: first.clock, peers: [] })
    expect(second.republisher.status()).toMatchObject({ held: 150_000, announced: 0 })
  })

  it('catches up, cursor and all, after the store failed through evictions and refusals', async () => {
    const progress = memoryProgress()
    const { save } = progress
    const cached = range(101_000)
    const rig = await start({ cached, progress, timing: hourly({ catchUpPerSecond: 1e6 }) })
    await rig.run(5 * SECOND)
    progress.save = broken
    for (const key of cached.slice(10)) rig.evict(key)
    rig.answer = async (_receiver, keys) => keys.map((key) => key !== 3)
    await rig.run(2 * HOUR)
    progress.save = save
    await rig.run(MINUTE)
    expect(progress.saved.atMs).toBeGreaterThan(rig.clock.now() - MINUTE)
    expect(progress.keys).toEqual(new Set([0, 1, 2, 4, 5, 6, 7, 8, 9]))
  })

  it('is taken up again when a store that could not be read at the start recovers', async () => {
    const progress = memoryProgress()
    const first = await start({ progress })
    await first.run(MINUTE)
    await first.republisher.stop()
    const { cursor } = progress
    progress.cursor = broken
    const second = await start({ progress, cached: range(50, 80), clock: first.clock })
    await second.run(HOUR)
    progress.cursor = cursor
    await second.run(6 * MINUTE)
    expect(progress.saved.atMs).toBeGreaterThan(second.clock.now() - MINUTE)
    expect(progress.keys).toEqual(new Set(range(50, 80)))
  })

  it('does not vouch for lapsed records after a start that sent nothing', async () => {
    const progress = memoryProgress()
    const first = await start({ progress, cached: range(2_000), timing: sweep() })
    await first.run(MINUTE)
    await first.republisher.stop()
    first.clock.sleep(72 * HOUR)
    for (const _ of range(2)) {
      const { clock } = first
      const rig = await start({ progress, cached: range(2_000), timing: sweep(), clock, peers: [] })
      await rig.run(MINUTE)
      expect(rig.republisher.status().announced).toBe(0)
      await rig.republisher.stop()
    }
  })
})

describe('a restart under jitter', () => {
  async function restart(goDown, options) {
    const settings = { cached: range(1_000), timing: jitterTiming(), progress: timedProgress() }
    const first = await start(settings)
    await first.run(2 * HOUR)
    await first.republisher.stop()
    goDown(first.clock)
    return { first, second: await start({ ...settings, clock: first.clock, ...options }) }
  }

  it.each([
    ['at once', () => {}],
    ['after 8 minutes', (clock) => clock.sleep(8 * MINUTE)],
    ['with the clock set back', (clock) => clock.step(-20 * MINUTE)],
  ])('%s sends each hash before its record lapses', async (_when, goDown) => {
    const { first, second } = await restart(goDown)
    expect(second.republisher.status()).toMatchObject({ announced: 1_000, findable: true })
    await second.run(10 * SECOND)
    expect(second.keysSentTo('a').length).toBeLessThan(100)
    await second.run(HOUR)
    for (const key of range(1_000)) {
      expect(second.timesSent(key)[0] - first.timesSent(key).at(-1)).toBeLessThan(HOUR)
    }
  })

  it('trusts no record that may have lapsed', async () => {
    const { second } = await restart((clock) => clock.sleep(HOUR), { peers: [] })
    expect(second.republisher.status()).toMatchObject({ announced: 0, findable: false })
  })

  it('does not count a hash that it put off as younger than it is', async () => {
    const { second } = await restart((clock) => clock.sleep(5 * MINUTE), { peers: [] })
    await second.run(6 * MINUTE)
    expect(second.republisher.status().findable).toBe(false)
  })
})

describe('a change of scope', () => {
  it('saves the old progress, and announces everything under the new', async () => {
    const [before, after] = [memoryProgress(), memoryProgress()]
    const rig = await start({ progress: before })
    rig.republisher.changeScope(after)
    expect(rig.republisher.status()).toMatchObject({ announced: 0, findable: false })
    await rig.run(2 * SECOND)
    expect([before.keys.size, after.keys.size]).toEqual([100, 100])
    expect(rig.republisher.status()).toMatchObject({ findable: true, recordsAccepted: 200 })
    rig.republisher.changeScope(before)
    await rig.run(2 * SECOND)
    expect(rig.republisher.status()).toMatchObject({ findable: true, recordsAccepted: 200 })
  })

  it('reads the new store only after the last write to the old', async () => {
    const write = deferred()
    const rig = await start({ progress: { ...memoryProgress(), save: () => write.promise } })
    let reads = 0
    const counting = { ...memoryProgress(), cursor: async () => void reads++ }
    rig.republisher.changeScope(counting)
    rig.republisher.changeScope(counting)
    await rig.run(SECOND)
    expect(reads).toBe(0)
    write.resolve()
    await rig.run(SECOND)
    expect(reads).toBe(1)
  })

  it('aborts sends, and keeps callers waiting until the new scope has all their hashes', async () => {
    const rig = await start({ cached: [], timing: jitterTiming() })
    const { answer } = rig
    rig.add(1)
    await rig.run(0)
    rig.answer = never
    rig.cached = new Set([1, 2, 3])
    const waits = [
      rig.republisher.announceAll([hash(1), hash(2)]),
      rig.republisher.announce(hash(3)),
    ]
    await rig.run(SECOND)
    const cutOff = rig.sends.splice(0).at(-1)
    rig.answer = answer
    rig.republisher.changeScope()
    await rig.run(SECOND)
    await Promise.all(waits)
    expect(cutOff.signal.aborted).toBe(true)
    expect(rig.keysSentTo('a').sort()).toEqual([1, 2, 3])
  })

  it.each([
    [undefined, 100],
    [hash(7), 1],
  ])('keeps a refresh that no peer has answered', async (which, sent) => {
    const progress = memoryProgress()
    const rig = await start({ progress })
    rig.peers = []
    rig.republisher.changeScope()
    await rig.run(SECOND)
    rig.republisher.refresh(which)
    rig.sends.length = 0
    rig.peers = ['a']
    rig.republisher.changeScope(progress)
    await rig.run(SECOND)
    expect(new Set(rig.keysSentTo('a')).size).toBe(sent)
    await rig.republisher.stop()
    expect(rig.clock.pendingTimers).toBe(0)
  })
})

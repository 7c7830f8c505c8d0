import { expect, it, vi } from 'vitest'
import { sweepTiming } from '../../packages/core/src/index.js'
import { keyOfHash } from '../../sim/keys.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { hash, memoryProgress, never, range, setUp } from './harness.js'

const PEERS = ['a', 'b', 'c', 'd']

/** Four servers that keep what they are sent, under a sweep in which key n lies at n / keys. */
async function audited({ keys = 256, ...options } = {}) {
  const held = new Map(PEERS.map((peer) => [peer, new Set()]))
  const asked = []
  const rig = setUp({
    cached: range(keys),
    peers: PEERS,
    timing: sweepTiming({ position: (bytes) => (keyOfHash(bytes) / keys) % 1, replicas: 4 }),
    audit(key) {
      asked.push(key)
      return rig.ask(key)
    },
    ...options,
  })
  rig.ask = async (key) => PEERS.map((peer) => held.get(peer).has(key))
  rig.answer = async (peer, sent) => sent.map((key) => held.get(peer).add(key) !== undefined)
  await rig.start()
  await rig.run(SECOND)
  return Object.assign(rig, {
    asked,
    audit: () => rig.republisher.status().audit,
    lose(lost, peers = PEERS) {
      for (const peer of peers) for (const key of lost) held.get(peer).delete(key)
      rig.sends.length = 0
    },
    countLost: () => range(keys).filter((key) => !held.get('a').has(key)).length,
    scopes: () => rig.eventsOf('repair').map(({ scope }) => scope),
  })
}

it('has no audit where the network port has none', async () => {
  const rig = await setUp({ cached: [1] }).start()
  rig.republisher.audit(hash(1))
  expect(rig.republisher.status().audit).toBeUndefined()
})

it('audits as soon as the first pass ends, and then ever more rarely', async () => {
  const rig = await audited()
  expect(rig.audit()).toMatchObject({ verdict: 'found', sampled: 4, found: 4, thin: 0, repairs: 0 })
  expect(rig.eventsOf('audited')).toEqual([{ type: 'audited', sampled: 4, found: 4, thin: 0 }])
  await rig.run(HOUR)
  rig.asked.length = 0
  await rig.run(HOUR)
  expect(rig.asked).toHaveLength(15)
  expect(rig.audit()).toMatchObject({ sampled: 16, found: 16, repairs: 0 })
  expect(rig.clock.now() - rig.audit().atMs).toBeLessThanOrEqual(4 * MINUTE)
})

it('audits a hash on request once it is sent, and is pending until then', async () => {
  const rig = await audited()
  const answer = rig.answer
  rig.answer = (...batch) => rig.clock.wait(SECOND).then(() => answer(...batch))
  rig.add(300)
  rig.republisher.audit(hash(300))
  await rig.run(500)
  expect(rig.audit().verdict).toBe('pending')
  await rig.run(SECOND)
  expect(rig.asked.at(-1)).toBe(300)
  expect(rig.audit()).toMatchObject({ verdict: 'found', repairs: 0 })

  rig.republisher.audit(hash(999))
  await rig.run(SECOND)
  expect(rig.audit().verdict).toBe('found')
  expect(() => rig.republisher.audit('text')).toThrow('hash must be a Uint8Array')
})

it.each([
  ['hash', [100], 1],
  ['region', range(32, 90), 80],
  ['all', range(256), 256 + 9],
])('repairs a loss with the scope %s', async (scope, lost, mostSent) => {
  const rig = await audited()
  rig.lose(lost)
  rig.republisher.audit(hash(100))
  await rig.run(MINUTE, () => rig.scopes().length > 0)
  expect(rig.republisher.status()).toMatchObject({
    findable: false,
    audit: { verdict: 'missing', repairing: scope },
  })
  await rig.run(MINUTE)
  expect(rig.scopes()).toEqual([scope])
  expect(rig.countLost()).toBe(0)
  expect(rig.keysSentTo('a').length).toBeLessThanOrEqual(mostSent)
  expect(rig.republisher.status()).toMatchObject({ findable: true, audit: { verdict: 'found' } })
})

it('repairs when half the servers have lost a hash, and stays findable meanwhile', async () => {
  const rig = await audited()
  rig.lose(range(256), ['a'])
  await rig.run(HOUR)
  expect(rig.scopes()).toEqual([])
  rig.lose(range(256), ['b'])
  await rig.run(HOUR, () => rig.scopes().length > 0)
  expect(rig.republisher.status()).toMatchObject({ findable: true, audit: { repairing: 'all' } })
  expect(rig.audit().thin).toBeGreaterThan(4)
  await rig.run(MINUTE)
  expect(rig.audit().thin).toBe(0)
})

it('backs off from servers that keep a record only until it is checked, and forgives them', async () => {
  const rig = await audited()
  for (let wipes = 0; wipes < 6 * 20; wipes++) {
    rig.lose(range(256))
    await rig.run(10 * MINUTE)
  }
  const countPasses = () => rig.scopes().filter((scope) => scope === 'all').length
  const passes = countPasses()
  expect(passes).toBeLessThanOrEqual(8)
  expect(rig.audit()).toMatchObject({ verdict: 'missing', repairing: undefined })
  expect(rig.audit().repairAtMs).toBeGreaterThan(rig.clock.now())

  await rig.run(48 * HOUR)
  const before = countPasses()
  rig.lose(range(256))
  await rig.run(5 * MINUTE)
  expect([countPasses(), rig.countLost()]).toEqual([before + 1, 0])
})

it('keeps a hash in view that no repair mends, until it is evicted', async () => {
  const rig = await audited()
  rig.ask = async (key) => PEERS.map(() => key !== 7)
  rig.republisher.audit(hash(7))
  await rig.run(5 * HOUR)
  expect(rig.audit()).toMatchObject({ verdict: 'missing', sampled: 16, found: 15 })
  expect(new Set(rig.scopes())).toEqual(new Set(['hash']))
  expect(rig.asked.length).toBeLessThan(300)
  rig.evict(7)
  expect(rig.audit().verdict).toBe('found')
})

it.each([
  ['is not answered', async () => [], 0],
  ['fails', () => Promise.reject(new Error('no route')), 1],
  ['hangs', never, 1],
  ['gives no array', async () => true, 1],
])('repairs nothing when an audit %s', async (_name, ask, leastFaults) => {
  const rig = await audited()
  const honest = rig.ask
  rig.ask = ask
  await rig.run(20 * MINUTE)
  expect(rig.audit()).toMatchObject({ verdict: 'unanswered', repairs: 0 })
  expect(rig.eventsOf('fault').length).toBeGreaterThanOrEqual(leastFaults)
  rig.ask = honest
  await rig.run(10 * MINUTE)
  expect(rig.audit().verdict).toBe('found')
})

it('notices at a restart that what the saved progress vouches for is gone', async () => {
  const progress = memoryProgress()
  const first = await audited({ progress })
  await first.republisher.stop()
  const second = await audited({ progress, clock: first.clock })
  await second.run(10 * SECOND)
  expect([second.scopes(), second.countLost()]).toEqual([['all'], 0])
})

it('reports a save that never ends, and goes on saving when it does', async () => {
  const progress = memoryProgress()
  const { save } = progress
  const hanging = Promise.withResolvers()
  progress.save = (update) => hanging.promise.then(() => save(update))
  const rig = await audited({ progress })
  await rig.run(40 * SECOND)
  expect(rig.eventsOf('fault')).toMatchObject([
    { source: 'progress', error: { name: 'TimeoutError' } },
  ])
  hanging.resolve()
  await rig.run(MINUTE)
  expect([progress.keys.size, rig.eventsOf('fault').length]).toEqual([256, 1])
})

it('seldom wakes while the hash that it was asked about is refused, and audits it once accepted', async () => {
  const rig = await audited()
  const { answer } = rig
  rig.answer = async (_peer, sent) => sent.map(() => false)
  rig.add(300)
  rig.republisher.audit(hash(300))
  await rig.run(10 * MINUTE)
  const timers = vi.spyOn(rig.clock, 'setTimer')
  await rig.run(10 * MINUTE)
  // Under one a second, with the deadlines of the retries' sends. A poll would set ten.
  expect(timers.mock.calls.length).toBeLessThan(600)
  expect(rig.audit().verdict).toBe('pending')

  rig.answer = answer
  await rig.run(10 * MINUTE, () => rig.inspect(300).announced)
  await rig.run(2 * SECOND)
  expect(rig.asked).toContain(300)
  expect(rig.audit().verdict).toBe('found')
})

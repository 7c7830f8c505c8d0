import { describe, expect, it } from 'vitest'
import { sweepTiming } from '../../packages/core/src/index.js'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { hash, memoryProgress, range, setUp } from './harness.js'

const sweep = () => sweepTiming({ position: (bytes) => bytes[2] / 256 })
const outages = (rig) => rig.events.map(({ type }) => type).filter((type) => type.endsWith('line'))

it('is no longer offline once the last failing hash is evicted', async () => {
  const rig = await setUp({ peers: [] }).start()
  rig.add(1)
  await rig.run(MINUTE)
  rig.evict(1)
  await rig.run(0)
  expect(rig.republisher.status()).toMatchObject({ offline: false, keepingUp: true })
  expect(outages(rig)).toEqual(['offline', 'online'])
})

describe('a refresh of everything under jitter', () => {
  it('leaves the content findable while it goes out, also when repeated', async () => {
    const rig = await setUp({ cached: range(2_000) }).start()
    await rig.run(HOUR)
    rig.sends.length = 0
    for (let second = 0; second < 150; second += 5) {
      if (second <= 10) rig.republisher.refresh()
      expect(rig.republisher.status().findable).toBe(true)
      await rig.run(5 * SECOND)
    }
    expect(new Set(rig.keysSentTo('a')).size).toBe(2_000)
  })

  it('does not make lapsed records pass for live ones', async () => {
    const rig = await setUp({ cached: range(10) }).start()
    await rig.run(HOUR)
    rig.clock.sleep(HOUR)
    rig.republisher.refresh()
    expect(rig.republisher.status().findable).toBe(false)
  })
})

describe('replicas', () => {
  it('do not count the attempts of a new node that had no peer yet', async () => {
    const rig = await setUp({ cached: range(50), peers: [], timing: sweep() }).start()
    await rig.run(10 * SECOND)
    expect(rig.republisher.status().replicas[0]).toBe(50)
    rig.peers = ['a', 'b']
    await rig.run(MINUTE)
    const { replicas, medianReplicas } = rig.republisher.status()
    expect([medianReplicas, replicas.slice(0, 3)]).toEqual([2, [0, 0, 50]])
  })

  it('are unknown, not 0, after a restart with all progress saved (kubo #10265)', async () => {
    const options = { cached: range(256), progress: memoryProgress() }
    const first = await setUp({ ...options, timing: sweep() }).start()
    await first.republisher.stop()
    await first.run(HOUR)
    const second = await setUp({
      ...options,
      timing: sweep(),
      clock: first.clock,
      peers: [],
    }).start()
    const status = second.republisher.status()
    expect(status.failing).toBeGreaterThan(0)
    expect(status).toMatchObject({ findable: true, medianReplicas: undefined })
    expect(status.replicas[0]).toBe(0)
  })
})

describe('when every peer has gone after announcing', () => {
  async function losePeers(peers) {
    const rig = await setUp({ cached: [1], peers, timing: sweep() }).start()
    expect(rig.republisher.status().findable).toBe(true)
    rig.hasPeers = false
    rig.sends.length = 0
    return rig
  }

  it('the status says so at once', async () => {
    const { republisher } = await losePeers(['a'])
    expect(republisher.status()).toMatchObject({ findable: false, offline: true, keepingUp: false })
  })

  it('an event says so unasked, and a small network gets everything again', async () => {
    const rig = await losePeers(['a'])
    await rig.run(30 * SECOND)
    expect(outages(rig)).toEqual(['offline'])
    Object.assign(rig, { hasPeers: true, peers: ['b'] })
    rig.republisher.peersAvailable()
    expect(rig.republisher.status()).toMatchObject({ findable: false, offline: false })
    await rig.run(SECOND)
    expect(rig.keysSentTo('b')).toEqual([1])
    expect(rig.republisher.status().findable).toBe(true)
  })

  it('a large network, which only this node left, gets nothing again', async () => {
    const rig = await losePeers(range(30).map(String))
    await rig.run(MINUTE)
    rig.hasPeers = true
    await rig.run(MINUTE)
    expect(outages(rig)).toEqual(['offline', 'online'])
    expect(rig.sends).toEqual([])
  })
})

it('sends nothing twice when the first peer of a run is noticed late', async () => {
  const rig = setUp({ cached: [1], timing: sweep() })
  rig.hasPeers = false
  expect(rig.republisher.status().offline).toBe(true)
  await rig.start()
  rig.hasPeers = true
  await rig.run(MINUTE)
  expect(rig.keysSentTo('a')).toEqual([1])
})

describe('with no peer in reach', () => {
  async function offline() {
    const rig = await setUp({ cached: range(1_100), peers: [] }).start()
    rig.add(0)
    await rig.run(SECOND)
    return rig
  }
  async function expectAllSentOnReturn(rig) {
    rig.peers = ['a']
    rig.republisher.peersAvailable()
    await rig.run(2 * MINUTE)
    expect(rig.republisher.status().announced).toBe(1_100)
  }

  it('addedAll resolves all the same, and its hashes go out when one comes', async () => {
    const rig = await offline()
    for (const key of range(1_100)) await rig.republisher.addedAll([hash(key)])
    await expectAllSentOnReturn(rig)
  })

  it('only so many calls may wait, and the hashes of the others stay queued', async () => {
    const rig = await offline()
    const calls = Promise.allSettled(
      range(1_100).map((key) => rig.republisher.announceAll([hash(key)])),
    )
    await rig.run(SECOND)
    await expectAllSentOnReturn(rig)
    const refusals = (await calls).flatMap(({ reason }) => reason?.name ?? [])
    expect(refusals).toEqual(Array(100).fill('TooManyWaitersError'))
  })
})

it('sends no receiver a hash that the send to another one evicted', async () => {
  const rig = await setUp().start()
  const { answer } = rig
  rig.answer = (receiver, keys) => {
    rig.evict(1)
    return answer(receiver, keys)
  }
  rig.add(1, 2)
  await rig.run(0)
  expect(rig.keysSentTo('b')).toEqual([2])
})

it('sends as soon as the first peer of a run is there', async () => {
  const rig = setUp({ cached: [1], peers: [], timing: sweep() })
  rig.hasPeers = false
  await rig.start()
  expect(rig.republisher.status().failing).toBe(1)
  Object.assign(rig, { hasPeers: true, peers: ['a'] })
  rig.republisher.peersAvailable()
  await rig.run(100)
  expect(rig.keysSentTo('a')).toEqual([1])
})

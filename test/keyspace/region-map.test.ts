import { createHash } from 'node:crypto'
import { expect, it } from 'vitest'
import { RegionMap } from '../../packages/core/src/keyspace/region-map.js'
import { hashOfKey } from '../../sim/keys.js'
import { KADEMLIA, kademliaPosition } from '../../src/net/dht/keyspace.js'

const digest = (bytes) => BigInt(`0x${createHash('sha256').update(bytes).digest('hex')}`)
const options = { signal: new AbortController().signal }

function peer(number) {
  const bytes = Buffer.from(`peer ${number}`)
  return { id: `peer ${number}`, position: kademliaPosition(bytes), digest: digest(bytes) }
}

/** The truth here is a sort by the whole 256-bit distance. */
function setUp(size) {
  const rig = { peers: Array.from({ length: size }, (_, at) => peer(at)), lookups: 0, nowMs: 0 }
  rig.closest = (key, count) => {
    const target = digest(key)
    return rig.peers
      .map((found) => ({ ...found, distance: found.digest ^ target }))
      .sort((a, b) => (a.distance < b.distance ? -1 : 1))
      .slice(0, count)
  }
  rig.truth = (key, count) => rig.closest(key, count).map(({ id }) => id)
  rig.lookup = async (key) => rig.closest(key, 20).reverse()
  rig.map = new RegionMap({
    ...KADEMLIA,
    lookup: (key) => {
      rig.lookups++
      return rig.lookup(key)
    },
    now: () => rig.nowMs,
  })
  return rig
}

it.each([1, 4, 19, 20, 21, 25, 400])('finds the true closest among %i peers', async (size) => {
  const rig = setUp(size)
  for (let key = 0; key < 300; key++) {
    const [hash, count] = [hashOfKey(key), key % 2 ? 20 : 23]
    expect(await rig.map.closest(hash, count, options)).toEqual(rig.truth(hash, count))
    expect(rig.map.known(hash, count)).toEqual(rig.truth(hash, count))
  }
  expect(rig.lookups).toBeLessThanOrEqual(3 + size / 7)
})

it.each([12, 32, 400])(
  'finds the true closest of %i peers when a quarter are silent',
  async (size) => {
    const rig = setUp(size)
    for (const [at, one] of rig.peers.entries()) one.isSilent = at % 4 === 0
    for (let key = 0; key < 200; key++) {
      const live = rig.closest(hashOfKey(key), size).filter(({ isSilent }) => !isSilent)
      const truth = live.slice(0, 20).map(({ id }) => id)
      expect(await rig.map.closest(hashOfKey(key), 20, options)).toEqual(truth)
    }
  },
)

it('spends one lookup on a lone hash', async () => {
  const rig = setUp(2_000)
  await rig.map.closest(hashOfKey(0), 20, options)
  rig.lookups = 0
  expect(rig.map.known(hashOfKey(1), 20)).toBeUndefined()
  expect(await rig.map.closest(hashOfKey(1), 20, options)).toEqual(rig.truth(hashOfKey(1), 20))
  expect(rig.lookups).toBe(1)
})

it('learns a network of two regions from its first two lookups', async () => {
  const rig = setUp(32)
  for (let key = 0; key < 100; key++) await rig.map.closest(hashOfKey(key), 20, options)
  expect(rig.lookups).toBe(2)
})

it('shares lookups between concurrent calls', async () => {
  const rig = setUp(10)
  await Promise.all(
    Array.from({ length: 50 }, (_, key) => rig.map.closest(hashOfKey(key), 20, options)),
  )
  // The first lookup, and its second opinion.
  expect(rig.lookups).toBe(2)
})

it.each([
  ['after half an hour', 30 * 60_000],
  ['when the clock steps back', -1],
])('forgets a region %s', async (_when, nowMs) => {
  const rig = setUp(100)
  await rig.map.closest(hashOfKey(1), 20, options)
  rig.nowMs = nowMs
  expect(rig.map.known(hashOfKey(1), 20)).toBeUndefined()
})

it('learns a region again after one of its peers failed, but not at once', async () => {
  const rig = setUp(100)
  await rig.map.closest(hashOfKey(1), 20, options)
  rig.map.peerFailed(rig.closest(hashOfKey(1), 1)[0])
  expect(rig.map.known(hashOfKey(1), 20)).toBeDefined()
  rig.nowMs = 30_000
  expect(rig.map.known(hashOfKey(1), 20)).toBeUndefined()
})

it('takes in a newcomer to a small network at once', async () => {
  const rig = setUp(3)
  await rig.map.closest(hashOfKey(1), 20, options)
  rig.map.peerAppeared(peer(0))
  expect(rig.map.known(hashOfKey(1), 20)).toHaveLength(3)
  rig.peers.push(peer(3))
  rig.map.peerAppeared(peer(3))
  expect(await rig.map.closest(hashOfKey(1), 20, options)).toHaveLength(4)
})

it('does not remember that there were no peers', async () => {
  const rig = setUp(0)
  expect(await rig.map.closest(hashOfKey(1), 20, options)).toEqual([])
  rig.peers.push(peer(0))
  expect(await rig.map.closest(hashOfKey(1), 20, options)).toEqual(['peer 0'])
})

it('ends after a few lookups when their answers never close the gap', async () => {
  const rig = setUp(400)
  const sameAlways = rig.closest(hashOfKey(1), 20)
  rig.lookup = async () => sameAlways
  for (let key = 1; key < 20; key++) {
    const before = rig.lookups
    expect((await rig.map.closest(hashOfKey(key), 23, options)).length).toBeGreaterThan(0)
    // Six, each of which may get a second opinion.
    expect(rig.lookups - before).toBeLessThanOrEqual(12)
  }
})

it('lets an aborted lookup that never ends block no neighbour', async () => {
  const rig = setUp(10)
  const { lookup } = rig
  const controller = new AbortController()
  rig.lookup = () => new Promise(() => {})
  const stuck = rig.map.closest(hashOfKey(1), 20, controller)
  rig.lookup = lookup
  const neighbour = rig.map.closest(hashOfKey(2), 20, options)
  controller.abort()
  await expect(stuck).rejects.toMatchObject({ name: 'AbortError' })
  expect(await neighbour).toHaveLength(10)
})

it('forgets every region when many unknown peers appear, as after a partition', async () => {
  const rig = setUp(100)
  for (let key = 0; key < 200; key++) await rig.map.closest(hashOfKey(key), 20, options)
  for (let number = 100; number < 104; number++) rig.map.peerAppeared(peer(number))
  expect(rig.map.known(hashOfKey(1), 20)).toBeDefined()
  rig.map.peerAppeared(peer(104))
  expect(rig.map.known(hashOfKey(1), 20)).toBeUndefined()
})

it.each([
  ['too few peers', (rig, key) => rig.closest(key, 19)],
  ['only far peers', (rig, key) => rig.closest(key, 400).slice(-20)],
])('lets one lookup that found %s misdirect no hash', async (_what, cutShort) => {
  for (const badLookup of [1, 5]) {
    const rig = setUp(400)
    const { lookup } = rig
    rig.lookup = async (key) => (rig.lookups === badLookup ? cutShort(rig, key) : lookup(key))
    for (let key = 0; key < 40; key++) {
      const closest = () => rig.map.closest(hashOfKey(key), 20, options)
      expect(await closest().catch(closest)).toEqual(rig.truth(hashOfKey(key), 20))
    }
  }
})

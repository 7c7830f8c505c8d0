import { peerIdFromMultihash } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { distanceBetween } from '@softstate/core/internal'
import { expect, test } from 'vitest'
import { kademliaPosition } from '../../src/net/dht/keyspace.js'
import { lookUp } from '../../src/net/dht/lookup.js'
import { cidOf } from '../support/cids.js'

const signal = new AbortController().signal
const HOME = multiaddr('/memory/home')
const key = cidOf('target').multihash.bytes

function peerNamed(name) {
  const { multihash } = cidOf(name)
  const position = kademliaPosition(multihash.bytes)
  return { id: peerIdFromMultihash(multihash), position, addresses: () => [HOME] }
}

const peers = Array.from({ length: 1_000 }, (_, index) => peerNamed(`peer ${index}`))
const byId = new Map(peers.map((peer) => [`${peer.id}`, peer]))
const namesOf = (list) => list.map(({ id }) => `${id}`)

function closestTo(target, among) {
  const position = kademliaPosition(target)
  const distance = (peer) => distanceBetween(peer.position, position)
  return among.toSorted((a, b) => distance(a) - distance(b)).slice(0, 20)
}

/** A Kademlia routing table: up to 20 peers for each length of shared prefix. */
function tableOf(self) {
  const sizes = []
  return peers.filter((peer) => {
    const bucket = Math.clz32(distanceBetween(peer.position, self.position) * 2 ** 32)
    sizes[bucket] = (sizes[bucket] ?? 0) + 1
    return peer !== self && sizes[bucket] <= 20
  })
}

/** `replyOf` may replace what an honest peer would answer. */
async function walk(target, replyOf = (_peer, honest) => honest, lateness = undefined) {
  let queries = 0
  async function query({ id, multiaddrs }) {
    queries++
    const peer = byId.get(`${id}`)
    if (peer === undefined || !multiaddrs.includes(HOME)) throw new Error('unreachable')
    return replyOf(peer, closestTo(target, tableOf(peer)))
  }
  const found = await lookUp({
    key: target,
    seeds: closestTo(target, tableOf(peers[0])),
    query,
    lateness,
    signal,
  })
  const silent = found.filter(({ isSilent }) => isSilent)
  return { found: namesOf(found), silent: namesOf(silent), queries }
}

test('it finds the true 20 closest in few queries', async () => {
  for (let index = 0; index < 10; index++) {
    const target = cidOf(index).multihash.bytes
    const { found, queries } = await walk(target)
    expect(found).toEqual(namesOf(closestTo(target, peers)))
    expect(queries).toBeLessThan(60)
  }
})

test('a peer that fails is marked, and keeps its place', async () => {
  const [dead] = closestTo(key, peers)
  const { found, silent } = await walk(key, (peer, honest) =>
    peer === dead ? Promise.reject() : honest,
  )
  expect([found, silent]).toEqual([namesOf(closestTo(key, peers)), namesOf([dead])])
})

test('it waits for no peer that is overdue, and claims no more than the replies show', async () => {
  const mute = new Set(peers.filter((_, index) => index % 4 === 3))
  for (let index = 0; index < 5; index++) {
    const target = cidOf(index).multihash.bytes
    const { found, silent } = await walk(
      target,
      (peer, honest) => (mute.has(peer) ? new Promise(() => {}) : honest),
      ({ id }) => (mute.has(byId.get(`${id}`)) ? 1 : 0),
    )
    const closest = closestTo(target, peers)
    expect([found, silent]).toEqual([
      namesOf(closest),
      namesOf(closest.filter((peer) => mute.has(peer))),
    ])
  }
})

test('false addresses for honest peers, and invented peers, change nothing', async () => {
  const [liar] = closestTo(key, tableOf(peers[0]))
  const elsewhere = () => [multiaddr('/memory/elsewhere')]
  const invented = Array.from({ length: 3_000 }, (_, index) => peerNamed(`invented ${index}`))
  const misplaced = closestTo(key, peers).map((peer) => ({ ...peer, addresses: elsewhere }))
  for (const lies of [misplaced, closestTo(key, invented)]) {
    const { found } = await walk(key, (peer, honest) => (peer === liar ? lies : honest))
    expect(found).toEqual(namesOf(closestTo(key, peers)))
  }
})

test('peers that keep naming closer ones cannot make it endless', async () => {
  const chain = peers.toSorted(
    (a, b) =>
      distanceBetween(b.position, kademliaPosition(key)) -
      distanceBetween(a.position, kademliaPosition(key)),
  )
  let queries = 0
  const query = async () => [chain[++queries]]
  expect(await lookUp({ key, seeds: [chain[0]], query, signal })).toHaveLength(20)
  expect(queries).toBe(300)
})

import { readFileSync } from 'node:fs'
import { circuitRelayTransport } from '@libp2p/circuit-relay-v2'
import { dcutr } from '@libp2p/dcutr'
import { tcp } from '@libp2p/tcp'
import { multiaddr } from '@multiformats/multiaddr'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'
import { describe, expect, test } from 'vitest'
import { reachability, sweepingDHT } from '../../src/net/index.js'
import { cidOf } from '../support/cids.js'
import { eventually, startTestnet, stores } from '../support/dht.js'

const PEERS_KEY = new Key('/softstate/peers')

const start = (testnet, init, options = {}) =>
  testnet.createNode({ ...options, services: { reach: reachability(init), ...options.services } })

/** One that has not been told of any server. */
async function startAlone(testnet, init, options) {
  const node = await start(testnet, init, { ...options, start: false })
  await node.start()
  return node
}

const isConnected = (node, other) => node.getConnections(other.peerId).length > 0

test('tells of loopback, of the loss of its peers, and works again after a restart', async () => {
  const testnet = await startTestnet(1)
  const node = await start(testnet)
  const { reach } = node.services
  const loopback = {
    kind: 'loopback',
    reachable: true,
    addresses: node.getMultiaddrs().map(String),
  }
  await eventually(() => reach.status()).toMatchObject(loopback)

  await node.stop()
  expect(reach.status()).toMatchObject({ kind: 'unknown', addresses: [] })
  await node.start()
  await eventually(() => reach.status().kind).toBe('loopback')

  const changes = []
  reach.addEventListener('change', ({ detail }) => changes.push(detail))
  await testnet.servers[0].stop()
  await eventually(() => changes.at(-1)).toMatchObject({
    kind: 'unknown',
    problem: { cause: 'no-peers' },
  })
})

test('starts beside the stock relay transport and DCUtR', async () => {
  const options = { transports: [tcp(), circuitRelayTransport()], services: { dcutr: dcutr() } }
  const node = await start(await startTestnet(1), {}, options)
  expect(node.getProtocols()).toEqual(
    expect.arrayContaining(['/libp2p/dcutr', '/ipfs/id/push/1.0.0']),
  )
  expect(node.services.dcutr.isStarted()).toBe(false)
})

test('sweepingDHT announces once the node knows how it is reached, and reports that', async () => {
  const testnet = await startTestnet(1)
  const node = await startAlone(testnet, {}, { services: { dht: sweepingDHT(testnet.dhtInit) } })
  const { sweep } = node.services.dht
  expect(sweep.status().reachability.kind).toBe('unknown')
  const provided = node.contentRouting.provide(cidOf('early'))
  await testnet.join(node)
  await provided
  expect(await stores(testnet.servers[0], cidOf('early'), node)).toBe(true)
  expect(sweep.status().reachability).toMatchObject({ kind: 'loopback', reachable: true })
})

test('refuses an unknown setting', () => {
  expect(() => reachability({ relays: 3 })).toThrow('Unknown setting: relays')
})

test('connects to the servers closest to its id, where a stranger finds it by that id', async () => {
  const testnet = await startTestnet(4)
  const node = await startAlone(testnet)
  await node.dial(testnet.addresses[0])
  await eventually(() => testnet.servers.every((server) => isConnected(node, server))).toBe(true)

  await testnet.servers[0].stop()
  const reader = await start(testnet, { dialOnly: true })
  const connection = await reader.services.reach.connect(node.peerId)
  expect(connection).toMatchObject({ direct: true, remotePeer: node.peerId })
})

test('connect looks a peer up when the given address is out of date', async () => {
  const testnet = await startTestnet(2)
  const [node, reader] = [await start(testnet), await start(testnet, { dialOnly: true })]
  const stale = multiaddr(`${testnet.addresses[0].decapsulateCode(421)}/p2p/${node.peerId}`)
  expect((await reader.services.reach.connect(stale)).remotePeer).toEqual(node.peerId)
  await expect(reader.services.reach.connect(multiaddr('/ip4/127.0.0.1/tcp/1'))).rejects.toThrow(
    'must end in /p2p/<peer id>',
  )
})

describe('saved peers', () => {
  async function savedBy(testnet, init) {
    const datastore = new MemoryDatastore()
    const node = await start(testnet, { ...init, datastore })
    await node.stop()
    return datastore
  }

  test('let a restart join when its first peer is down', async () => {
    const testnet = await startTestnet(3)
    const datastore = await savedBy(testnet)
    await testnet.servers[0].stop()
    const node = await startAlone(testnet, { datastore })
    await eventually(() => node.services.dht.routingTable.size).toBe(2)
  })

  test('are dialled again when every connection is lost', async () => {
    const testnet = await startTestnet(1)
    const datastore = new MemoryDatastore()
    const node = await start(testnet, { datastore }, { connectionManager: { reconnectRetries: 0 } })
    await eventually(() => datastore.has(PEERS_KEY)).toBe(true)
    const [before] = node.getConnections()
    await node.hangUp(testnet.servers[0].peerId)
    await eventually(() => node.getConnections().some(({ id }) => id !== before.id)).toBe(true)
  })

  test.each([
    ['office', 1],
    ['home', 0],
  ])('of the stored fixture are dialled on the network %s %i times', async (networkName, times) => {
    const testnet = await startTestnet(0)
    const datastore = new MemoryDatastore()
    datastore.put(
      PEERS_KEY,
      readFileSync(new URL('../fixtures/peers-v1/record.json', import.meta.url)),
    )
    const dialled = []
    const connectionGater = { denyDialMultiaddr: (address) => dialled.push(`${address}`) > 0 }
    const other = await startAlone(testnet, { datastore, networkName }, { connectionGater })
    // The pass that dials runs before that of a node which starts later.
    await start(await startTestnet(1))
    await other.stop()
    expect(new Set(dialled).size).toBe(times)
    expect(dialled.every((address) => address.includes('/tcp/4001/p2p/12D3KooWNK4S'))).toBe(true)
  })

  test.each([
    ['damaged record is replaced', '{"version":1,"addresses":7}', '"addresses":["/ip4/127.0.0.1'],
    ["newer release's record is left alone", '{"version":2}', '{"version":2}'],
  ])('a %s', async (_, before, after) => {
    const datastore = new MemoryDatastore()
    datastore.put(PEERS_KEY, Buffer.from(before))
    await (await start(await startTestnet(1), { datastore })).stop()
    expect(`${Buffer.from(datastore.get(PEERS_KEY))}`).toContain(after)
  })
})

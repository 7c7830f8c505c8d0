import { circuitRelayTransport } from '@libp2p/circuit-relay-v2'
import { tcp } from '@libp2p/tcp'
import { multiaddr } from '@multiformats/multiaddr'
import { expect, test } from 'vitest'
import { hubRelay, isHub, reachability } from '../../src/net/index.js'
import { holdPort } from '../cli/share-support.js'
import { eventually, startTestnet } from '../support/dht.js'

async function startHub(limits) {
  const testnet = await startTestnet(0)
  const hub = await testnet.addServer({ services: { hub: hubRelay(limits) } })
  const circuit = hub.getMultiaddrs()[0].encapsulate('/p2p-circuit')
  const transports = [tcp(), circuitRelayTransport()]
  const reserve = () => testnet.createNode({ transports, addresses: { listen: [`${circuit}`] } })
  return { testnet, hub, circuit, reserve, transports }
}

test('a peer can tell a hub from another server', async () => {
  const { testnet, hub } = await startHub()
  const server = await testnet.addServer()
  const { peerStore } = await testnet.createNode()
  expect(isHub(await peerStore.get(hub.peerId))).toBe(true)
  expect(isHub(await peerStore.get(server.peerId))).toBe(false)
})

test.each(['reservations', 'reservationsPerHost'])(
  'refuses a node past its %s, until another has left',
  async (limit) => {
    const { hub, reserve } = await startHub({ [limit]: 1 })
    const first = await reserve()
    await expect(reserve()).rejects.toThrow('PERMISSION_DENIED')
    expect(hub.services.hub.status()).toMatchObject({
      reservations: 1,
      refusedReservations: 1,
      fullHosts: limit === 'reservations' ? [] : ['127.0.0.1'],
    })
    await first.stop()
    await eventually(() => hub.services.hub.status().reservations).toBe(0)
    expect(`${(await reserve()).getMultiaddrs()}`).toContain('/p2p-circuit')
  },
)

test('cuts a relayed connection at its limit of bytes', async () => {
  const { testnet, reserve, transports } = await startHub({ circuitBytes: 20_000 })
  const holder = await reserve()
  const options = { runOnLimitedConnection: true }
  await holder.handle('/flood', (stream) => void stream.send(new Uint8Array(100_000)), options)
  const reader = await testnet.createNode({ transports })
  const connection = await reader.dial(holder.getMultiaddrs())
  let received = 0
  const read = async () => {
    for await (const chunk of await connection.newStream('/flood', options))
      received += chunk.length
  }
  await read().catch(() => {})
  await eventually(() => connection.status).not.toBe('open')
  expect(received).toBeLessThan(20_000)
})

test('takes no more AutoNAT requests from a host than its limit', async () => {
  const { testnet, hub } = await startHub({ dialBacksPerHostPerMinute: 2 })
  const node = await testnet.createNode()
  for (let asked = 0; asked < 4; asked++) {
    const ask = async () => {
      const stream = await node.dialProtocol(hub.peerId, '/libp2p/autonat/1.0.0')
      stream.send(Uint8Array.of(0))
      for await (const _ of stream);
    }
    await ask().catch(() => {})
  }
  expect(hub.services.hub.status().dialBacks).toBe(2)
})

test('a hub on this machine opens no other listener', async () => {
  const { testnet, hub } = await startHub()
  const reach = reachability({ hubs: [hub.peerId], listenForHub: () => ['/ip4/127.0.0.2/tcp/0'] })
  const node = await testnet.createNode({ services: { reach } })
  await eventually(() => node.services.reach.status().kind).toBe('loopback')
  await node.services.ping.ping(hub.peerId)
  expect(node.getMultiaddrs()).toHaveLength(1)
})

test('a listener for a hub that cannot be opened is tried again, and the others are not', async () => {
  const { testnet, hub } = await startHub()
  const { port, release } = await holdPort()
  const taken = `/ip4/127.0.0.1/tcp/${port}`
  const listenForHub = () => ['/ip4/127.0.0.2/tcp/0', taken]
  const node = await testnet.createNode({
    services: { reach: reachability({ hubs: [hub.peerId], listenForHub }) },
  })
  await eventually(() => node.services.reach.status().kind).toBe('loopback')
  // As a hub on another machine would see the node.
  const observedAddr = multiaddr('/ip4/192.168.7.7/tcp/1')
  const [connection] = node.getConnections(hub.peerId)
  const detail = { peerId: hub.peerId, connection, protocols: hub.getProtocols(), observedAddr }
  node.components.events.safeDispatchEvent('peer:identify', { detail })
  await eventually(() => node.services.reach.status().problem?.cause).toBe('not-listening')
  expect(node.getMultiaddrs()).toHaveLength(2)

  await release()
  await eventually(() => `${node.getMultiaddrs()}`).toContain(taken)
  expect(node.getMultiaddrs()).toHaveLength(3)
})

test('refuses a limit that is unknown or out of range', () => {
  expect(() => hubRelay({ circuits: 1 })).toThrow('Unknown setting: circuits')
  expect(() => hubRelay({ reservations: 0 })).toThrow(RangeError)
})

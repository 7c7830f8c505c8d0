import { kadDHT } from '@libp2p/kad-dht'
import { distanceBetween } from '@softstate/core/internal'
import { expect, test } from 'vitest'
import { kademliaPosition } from '../src/net/index.js'
import { cidsOf } from '../test/support/cids.js'
import { intercept, settled, startSweeper, startTestnet } from '../test/support/dht.js'

const SERVERS = 400
const DEFAULT_MAX_CONNECTIONS = 300

/** Real js servers. Each is told who is closest, since to let them meet would take minutes. */
async function startServers(testnet) {
  const servers = []
  const contacts = []
  while (servers.length < SERVERS) {
    const dht = kadDHT({
      ...testnet.dhtInit,
      clientMode: false,
      initialQuerySelfInterval: 3_600_000,
    })
    const server = await testnet.createNode({ services: { dht } })
    const id = server.peerId.toMultihash().bytes
    const multiaddrs = server.getMultiaddrs().map(({ bytes }) => bytes)
    contacts.push({ id, multiaddrs, position: kademliaPosition(id) })
    intercept(server, ({ type, key }, honestly) => {
      if (type !== 'FIND_NODE') return honestly()
      const target = kademliaPosition(key)
      const distance = ({ position }) => distanceBetween(position, target)
      const closer = contacts.toSorted((a, b) => distance(a) - distance(b)).slice(0, 20)
      return { type, closer, providers: [] }
    })
    servers.push(server)
  }
  return servers
}

test('announcing to 400 servers leaves room for readers at the default limit', async () => {
  const testnet = await startTestnet(0)
  const servers = await startServers(testnet)
  const node = await startSweeper(testnet)
  expect(node.components.connectionManager.getMaxConnections()).toBe(DEFAULT_MAX_CONNECTIONS)
  let mostConnections = 0
  node.addEventListener('connection:open', () => {
    mostConnections = Math.max(mostConnections, node.getConnections().length)
  })

  await node.dial(servers[0].getMultiaddrs())
  await node.services.dht.provideMany(cidsOf('spread', 200))
  await settled(node)
  const status = node.services.dht.sweep.status()
  expect(status.receivers).toBeGreaterThan(DEFAULT_MAX_CONNECTIONS)
  expect(status).toMatchObject({ findable: true, medianReplicas: 20 })
  expect(mostConnections).toBeLessThan(DEFAULT_MAX_CONNECTIONS)

  for (let count = 0; count < 10; count++) {
    const reader = await testnet.createNode({ services: { dht: kadDHT({ protocol: '/unused' }) } })
    await reader.services.ping.ping(node.getMultiaddrs())
  }
})

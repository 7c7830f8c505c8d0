import { multiaddr } from '@multiformats/multiaddr'
import { expect, test } from 'vitest'
import { tidyVisitors } from '../../src/apps/holder/visitors.js'
import { BITSWAP_PROTOCOL } from '../../src/content/bitswap/messages.js'
import { serveBitswap } from '../../src/content/bitswap/responder.js'
import { eventually, startTestnet } from '../support/dht.js'
import { startClient, testSignal } from '../support/shares.js'

async function setUp() {
  const testnet = await startTestnet(1)
  const node = await startClient(testnet.addresses, { listen: [multiaddr('/ip4/127.0.0.1/tcp/0')] })
  const nothing = { has: () => false, read: async () => undefined }
  const serving = await serveBitswap(node, nothing, { idleAfterMs: 20 })
  async function visit() {
    const visitor = await startClient()
    await visitor.dial(node.getMultiaddrs())
    await eventually(() => node.peerStore.has(visitor.peerId)).toBe(true)
    return visitor
  }
  return { node, serving, visit, server: testnet.servers[0] }
}

test('a visitor that has left is forgotten, and one that stays, or a server, is not', async () => {
  const { node, serving, visit, server } = await setUp()
  tidyVisitors(node, serving, testSignal(), 20)
  const [staying, leaving] = [await visit(), await visit()]
  await leaving.stop()
  await eventually(() => node.peerStore.has(leaving.peerId)).toBe(false)
  for (const { peerId } of [staying, server]) expect(await node.peerStore.has(peerId)).toBe(true)
})

test('a node that visitors have filled says so, and then makes room at the cost of an idle one', async () => {
  const { node, serving, visit } = await setUp()
  node.services.dht.components.connectionManager.setMaxConnections(4)
  await node.handle('/busy', () => {})
  const [busy, idle] = [await visit(), await visit(), await visit()]
  await busy.dialProtocol(node.peerId, '/busy')
  expect(node.services.reachability.status()).toMatchObject({
    reachable: false,
    problem: { cause: 'connections-full' },
  })

  tidyVisitors(node, serving, testSignal(), 20)
  await eventually(() => node.getConnections(idle.peerId)).toEqual([])
  expect(node.getConnections(busy.peerId)).toHaveLength(1)
  expect(node.services.reachability.status().kind).toBe('loopback')
})

test('a reader that keeps an idle Bitswap stream open makes room too', async () => {
  const { node, serving, visit } = await setUp()
  node.services.dht.components.connectionManager.setMaxConnections(4)
  const readers = [await visit(), await visit(), await visit()]
  for (const reader of readers) await reader.dialProtocol(node.peerId, BITSWAP_PROTOCOL)

  tidyVisitors(node, serving, testSignal(), 20)
  await eventually(() => readers.flatMap(({ peerId }) => node.getConnections(peerId))).toHaveLength(
    2,
  )
})

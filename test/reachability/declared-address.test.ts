import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { prometheusMetrics } from '@libp2p/prometheus-metrics'
import { multiaddr } from '@multiformats/multiaddr'
import { Registry } from 'prom-client'
import { expect, onTestFinished, test } from 'vitest'
import { reachability, sweepingDHT } from '../../src/net/index.js'
import { holdPort } from '../cli/share-support.js'
import { cidOf } from '../support/cids.js'
import { eventually, startTestnet } from '../support/dht.js'
import { freePort } from '../support/free-port.js'

const UNPROVEN = { reachable: false, problem: { cause: 'announced-address-unproven' } }
const at = (port) => `/ip4/127.0.0.1/tcp/${port}`

async function start(listenPort, announced, options = {}) {
  const testnet = await startTestnet(1)
  const addresses = { listen: [at(listenPort)], announce: [announced] }
  const node = await testnet.createNode({
    ...options,
    addresses,
    services: { reach: reachability() },
  })
  return { testnet, node, status: () => node.services.reach.status() }
}

/** Passes connections on to `port`, as a router or a load balancer does. */
async function forwardTo(port) {
  const server = createServer((socket) => {
    const onward = connect(port, '127.0.0.1')
    for (const end of [socket, onward]) end.on('error', () => {})
    socket.pipe(onward).pipe(socket)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return server.address().port
}

test.each([
  ['nothing listens', freePort],
  ['another program listens', async () => (await holdPort()).port],
])('an announced address where %s is not reachable', async (_, choosePort) => {
  const { status } = await start(0, at(await choosePort()))
  await eventually(status).toMatchObject(UNPROVEN)
})

test('an announced name that is forwarded to the node is reachable', async () => {
  const port = await freePort()
  const name = `/dns4/localhost/tcp/${await forwardTo(port)}`
  const { status } = await start(port, name, { connectionGater: {} })
  await eventually(status).toMatchObject({ kind: 'loopback', reachable: true })
})

test('an address that the node may not dial is not tried, and its first visitor proves it', async () => {
  const port = await freePort()
  const forwarded = at(await forwardTo(port))
  const connectionGater = { denyDialMultiaddr: (address) => `${address}` === forwarded }
  const { testnet, node, status } = await start(port, forwarded, { connectionGater })
  await eventually(status).toMatchObject(UNPROVEN)
  await (await testnet.createNode()).dial(node.getMultiaddrs())
  await eventually(() => status().kind).toBe('loopback')
  expect(status().problem).toBeUndefined()
})

test('a visitor at the forwarded port does not prove another that is announced', async () => {
  const port = await freePort()
  const [forwarded, wrong] = [at(await forwardTo(port)), at(await freePort())]
  const connectionGater = { denyDialMultiaddr: (address) => `${address}` === wrong }
  const { testnet, node, status } = await start(port, wrong, { connectionGater })
  await eventually(status).toMatchObject(UNPROVEN)
  const visitor = await testnet.createNode()
  const identified = once(node, 'peer:identify')
  await visitor.dial(multiaddr(`${forwarded}/p2p/${node.peerId}`))
  expect(`${(await identified)[0].detail.peerId}`).toBe(`${visitor.peerId}`)
  expect(status()).toMatchObject(UNPROVEN)
})

test.each([
  ['a closed port of this machine', async () => at(await freePort())],
  ['a private address', () => '/ip4/192.168.7.7/tcp/4001'],
  ['a public address', () => '/ip4/44.0.0.1/tcp/4001'],
  ['a name', () => '/dns4/files.example/tcp/4001'],
])('a local visitor at the real port does not prove %s', async (_, choose) => {
  // The testnet's nodes dial, and look up, nothing beyond loopback.
  const port = await freePort()
  const { testnet, node, status } = await start(port, await choose())
  await eventually(status).toMatchObject(UNPROVEN)
  const visitor = await testnet.createNode()
  await visitor.services.ping.ping(multiaddr(`${at(port)}/p2p/${node.peerId}`))
  expect(status()).toMatchObject(UNPROVEN)
})

test('sweepingDHT does not call findable what it announced at such an address', async () => {
  const [testnet, registry] = [await startTestnet(1), new Registry()]
  const node = await testnet.createNode({
    addresses: { listen: [at(0)], announce: [at(await freePort())] },
    metrics: prometheusMetrics({ registry, collectDefaultMetrics: false }),
    services: { dht: sweepingDHT(testnet.dhtInit), reach: reachability() },
  })
  await node.contentRouting.provide(cidOf('a'))
  await eventually(() => node.services.dht.sweep.status()).toMatchObject({
    audit: { verdict: 'found' },
    findable: false,
    reachability: UNPROVEN,
  })
  const metrics = await registry.metrics()
  expect(metrics).toContain('sweep_health{check="findable"} 0')
  expect(metrics).toContain('sweep_reachability{kind="unknown"} 1')
})

import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { multiaddr } from '@multiformats/multiaddr'
import { CID } from 'multiformats/cid'
import { identity } from 'multiformats/hashes/identity'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { kademliaNetwork } from '../src/net/index.js'
import { cidOf, cidsOf } from '../test/support/cids.js'
import {
  eventually,
  recordsOf,
  settled,
  startSweeper,
  startTestnet,
  withHashCode,
} from '../test/support/dht.js'
import { freeAddress } from '../test/support/free-port.js'
import { type KuboSwarm, startKubo } from './support/kubo.js'

let swarm: KuboSwarm
let seeker: KuboSwarm

beforeAll(async () => {
  swarm = await startKubo(3)
  seeker = await startKubo(1, { config: { 'Routing.Type': 'dhtclient' }, join: swarm.addresses })
})
afterAll(() => Promise.all([swarm?.stop(), seeker?.stop()]))

const providersOf = (cid) => seeker.nodes[0].ipfs('routing', 'findprovs', '-n', '1', `${cid}`)
const options = { signal: new AbortController().signal }

test('one Kubo leads to the rest, and they store every window and kind of key', async () => {
  const node = await (await startTestnet(0)).createNode()
  const network = kademliaNetwork(node)
  onTestFinished(() => network.close())
  await node.dial(multiaddr(swarm.addresses[0]))
  const receivers = async () => [
    ...(await network.receivers(cidOf('a').multihash.bytes, 20, options)),
  ]
  await expect
    .poll(async () => (await receivers()).sort(), { timeout: 60_000 })
    .toEqual(swarm.nodes.map(({ peerId }) => peerId).sort())

  const blake3 = withHashCode(0x1e, cidOf('blake3'))
  const tooLong = CID.createV1(0x55, identity.digest(new Uint8Array(79)))
  const cids = [tooLong, blake3, ...cidsOf('kubo', 2_500)]
  const answers = await network.send(swarm.nodes[0].peerId, recordsOf(cids), options)
  expect(answers).toEqual(cids.map((cid) => cid !== tooLong))
  for (const cid of [blake3, cids[2], cids[1_234], cids.at(-1)]) {
    expect(await providersOf(cid)).toBe(`${node.peerId}`)
  }
})

test('when every Kubo comes back without its records, an audit has them sent again', async () => {
  // The same identities and ports, on new repositories.
  const startServers = async (settings) => {
    const [first] = (await startKubo(1, { config: settings[0] })).nodes
    const [second] = (await startKubo(1, { config: settings[1], join: [first.address] })).nodes
    onTestFinished(() => Promise.all([first.stop(), second.stop()]))
    return [first, second]
  }
  const ports = [await freeAddress(), await freeAddress()].map((address) => ({
    'Addresses.Swarm': [address],
  }))
  const servers = await startServers(ports)
  const settings = servers.map(({ repo }, place) => ({
    Identity: JSON.parse(readFileSync(join(repo, 'config'), 'utf8')).Identity,
    ...ports[place],
  }))
  // With as many servers as replicas, losing them all is no reason by itself to send again.
  const node = await startSweeper(await startTestnet(0), {
    sweep: { replicas: 2, auditIntervalMs: 500 },
  })
  const { sweep } = node.services.dht
  const dialAll = () => Promise.all(servers.map(({ address }) => node.dial(multiaddr(address))))
  await dialAll()
  await eventually(() => node.services.dht.routingTable.size).toBe(2)
  const cids = cidsOf('wiped', 200)
  await node.services.dht.provideMany(cids)
  await eventually(() => sweep.status()).toMatchObject({ inFlight: 0, audit: { verdict: 'found' } })

  const atRepair = once(sweep, 'repair').then(([{ detail }]) => ({ ...detail, ...sweep.status() }))
  await Promise.all(servers.map((server) => server.stop()))
  const wiped = await startServers(settings)
  await dialAll()
  expect(await atRepair).toMatchObject({ scope: 'all', findable: false, audit: { found: 0 } })
  await eventually(() => sweep.status()).toMatchObject({ findable: true, inFlight: 0 })
  const stranger = await startKubo(1, {
    config: { 'Routing.Type': 'dhtclient' },
    join: wiped.map(({ address }) => address),
  })
  onTestFinished(() => stranger.stop())
  for (const cid of [cids[0], cids[77], cids[199]]) {
    const found = () => stranger.nodes[0].ipfs('routing', 'findprovs', '-n', '1', `${cid}`)
    await eventually(found).toBe(`${node.peerId}`)
  }
})

test('the service reaches Kubo and js servers together, and outlives one of them', async () => {
  const testnet = await startTestnet(2)
  const node = await startSweeper(testnet)
  const doomed = await startKubo(1, { join: swarm.addresses })
  onTestFinished(() => doomed.stop())
  for (const address of [...swarm.addresses, ...doomed.addresses])
    await node.dial(multiaddr(address))
  await expect.poll(() => node.services.dht.routingTable.size, { timeout: 30_000 }).toBe(6)
  const { sweep } = node.services.dht

  // js servers refuse the first of these, and Kubo takes it.
  const cids = [withHashCode(0x1e, cidOf('mixed')), ...cidsOf('mixed', 300)]
  await node.services.dht.provideMany(cids)
  await settled(node)
  expect(sweep.status()).toMatchObject({ recordsAccepted: 300 * 6 + 4, recordsFailed: 2 })

  await doomed.stop()
  await node.contentRouting.provide(cidOf('after'))
  await settled(node)
  for (const cid of [cids[0], cids[300], cidOf('after')]) {
    expect(await providersOf(cid)).toBe(`${node.peerId}`)
  }
})

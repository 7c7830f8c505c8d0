import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { byteStream } from '@libp2p/utils'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { expect, onTestFinished, test } from 'vitest'
import { GROUP_PROTOCOL } from '../../src/net/group.js'
import { closedGroup, hubRelay, reachability } from '../../src/net/index.js'
import { eventually } from '../support/dht.js'
import { hubWith, OTHER_SECRET, plainOf, SECRET } from './support.js'

async function ownNode(services = {}, options = {}) {
  const node = await createLibp2p({
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: { identify: identify(), ping: ping(), ...services },
    ...options,
  })
  onTestFinished(() => node.stop())
  return node
}

const member = (secret = SECRET) => ownNode({ group: closedGroup(secret) })

/** A mock peer without the secret, which does Noise and then what `talk` says in place of a proof. */
function mockPeer(talk) {
  const encrypter = (components) => {
    const inner = noise()(components)
    const secure = (method) => async (connection, options) => {
      const secured = await inner[method](connection, options)
      const stream = byteStream(secured.connection)
      const read = async () => (await stream.read({ bytes: 32 })).slice()
      await talk({ read, write: stream.write })
      return { ...secured, connection: stream.unwrap() }
    }
    return {
      protocol: GROUP_PROTOCOL,
      secureInbound: secure('secureInbound'),
      secureOutbound: secure('secureOutbound'),
    }
  }
  return ownNode({}, { connectionEncrypters: [encrypter] })
}

function watch(node) {
  const seen = { strangers: 0, connections: 0 }
  node.services.group.addEventListener('stranger', () => seen.strangers++)
  node.addEventListener('connection:open', () => seen.connections++)
  return seen
}

test("a node of the user's own joins a hub with one service, and a stock node is counted out", async () => {
  const hub = await hubWith({ closed: true })
  const address = multiaddr(plainOf(hub.address))
  await (await member(hub.address)).services.ping.ping(address)
  expect(hub.status()).toMatchObject({ closedGroup: true, peersRefused: 0, peers: 1 })

  await expect((await ownNode()).dial(address)).rejects.toThrow('could not negotiate /noise')
  await expect((await member(OTHER_SECRET)).dial(address)).rejects.toMatchObject({
    name: 'NotAMemberError',
    message: expect.stringContaining('wrong or outdated'),
  })
  await eventually(hub.status).toMatchObject({
    peersRefused: 2,
    lastRefusedHost: '127.0.0.1',
    peers: 1,
  })
})

test('a member does not talk to an open peer, whichever dials', async () => {
  const [closed, open] = [await member(), await ownNode()]
  await expect(closed.dial(open.getMultiaddrs())).rejects.toThrow('it is open')
  await expect(open.dial(closed.getMultiaddrs())).rejects.toThrow()
  expect([...closed.getConnections(), ...open.getConnections()]).toEqual([])
})

test('a transport that skips the handshake is refused', async () => {
  const node = await ownNode({ group: closedGroup(SECRET), own: ({ upgrader }) => ({ upgrader }) })
  const { upgrader } = node.services.own
  const connection = { remoteAddr: multiaddr('/ip4/127.0.0.1/udp/1/webrtc-direct') }
  for (const method of ['upgradeInbound', 'upgradeOutbound']) {
    await expect(upgrader[method](connection, { skipEncryption: true })).rejects.toThrow('proof')
  }
})

test('a proof is new on each connection, and is not taken back as the answer', async () => {
  const node = await member()
  const seen = watch(node)
  const proofs = []
  const peer = await mockPeer(async ({ read, write }) => {
    await write(new Uint8Array(32))
    await read()
    proofs.push(await read())
    await write(proofs.at(-1))
  })
  for (const strangers of [1, 2]) {
    await peer.dial(node.getMultiaddrs(), { force: true }).catch(() => {})
    await eventually(() => seen).toEqual({ strangers, connections: 0 })
  }
  expect(proofs[0]).not.toEqual(proofs[1])
  expect(Buffer.concat(proofs).includes(SECRET.slice(4, 20))).toBe(false)
})

test("a member's proof is of no use when a peer between two members passes it on", async () => {
  const [dialler, listener] = [await member(), await member()]
  const seen = watch(dialler)
  const far = Promise.withResolvers()
  const done = Promise.withResolvers()
  let calls = 0
  const between = await mockPeer(async (near) => {
    if (calls++ === 0) {
      far.resolve(near)
      return done.promise
    }
    const { read, write } = await far.promise
    await write(await near.read())
    await near.write(await read())
    await near.write(await read())
  })
  const toListener = between.dial(listener.getMultiaddrs()).catch(() => {})
  await far.promise
  await expect(dialler.dial(between.getMultiaddrs())).rejects.toThrow('another secret')
  expect(seen.connections).toBe(0)
  done.reject(new Error('The test is over'))
  await toListener
})

test('a secret that is cut short is refused, and not quoted', () => {
  expect(() => closedGroup(SECRET.slice(0, -1))).toThrow(/^The group's secret is cut short[^1]*$/)
})

test('hubRelay before closedGroup relays with no limit on a connection', async () => {
  const hub = await ownNode({ hub: hubRelay(), group: closedGroup(SECRET) })
  const [address] = hub.getMultiaddrs()
  const holder = await ownNode({ group: closedGroup(SECRET), reach: reachability() })
  await holder.dial(address)
  await eventually(() => holder.services.reach.status().relays).toHaveLength(1)
  const reader = await ownNode({ group: closedGroup(SECRET), reach: reachability() })
  const relayed = await reader.dial(multiaddr(`${address}/p2p-circuit/p2p/${holder.peerId}`))
  expect(relayed).toMatchObject({ direct: false, limits: undefined })
})

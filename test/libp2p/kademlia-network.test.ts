import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { distanceBetween } from '@softstate/core/internal'
import * as varint from 'uint8-varint'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { kademliaPosition } from '../../src/net/dht/keyspace.js'
import { kademliaNetwork } from '../../src/net/dht/network.js'
import { cidOf, cidsOf } from '../support/cids.js'
import {
  countMessages,
  countStored,
  eventually,
  forever,
  intercept,
  recordsOf,
  replyWithBytes,
  startTestnet,
  withHashCode,
} from '../support/dht.js'

const options = { signal: new AbortController().signal }
const hash = cidOf('any').multihash.bytes
const namesOf = (nodes) => nodes.map((node) => `${node.peerId}`).sort()

async function setUp(size, settings = {}, nodeOptions = {}) {
  const testnet = await startTestnet(size)
  const node = await testnet.createNode(nodeOptions)
  const network = kademliaNetwork(node, settings)
  onTestFinished(() => network.close())
  const [server] = testnet.servers
  const send = (cids, to = server) => network.send(`${to.peerId}`, recordsOf(cids), options)
  const receivers = async () => [...(await network.receivers(hash, 20, options))].sort()
  return { testnet, node, network, server, send, receivers }
}

describe('sending', () => {
  test('records go in windows on one stream, which the next batch uses too', async () => {
    const { node, server, send } = await setUp(1)
    const counts = countMessages([server])
    const newStream = vi.spyOn(node.getConnections(server.peerId)[0], 'newStream')
    const cids = cidsOf('window', 1_010)

    expect(await send(cids)).toEqual(Array(1_010).fill(true))
    expect(await send([cidOf('later')])).toEqual([true])
    expect(await countStored(server, cids, node)).toBe(1_010)
    expect(counts).toMatchObject({ ADD_PROVIDER: 1_011, GET_PROVIDERS: 3 })
    expect(newStream.mock.calls.filter(([protocol]) => /kad/.test(protocol)).length).toBeLessThan(3)
  })

  test('keys of a hash function that the server refuses cost only themselves', async () => {
    const { node, server, send } = await setUp(1)
    const isBad = (index) => index % 3 === 0
    const cids = cidsOf('mixed', 60).map((cid, i) => (isBad(i) ? withHashCode(0x1e, cid) : cid))
    for (let cycle = 0; cycle < 2; cycle++) {
      expect(await send(cids)).toEqual(cids.map((_, index) => !isBad(index)))
    }
    expect(await countStored(server, cids, node)).toBe(40)
    expect(await send([cids[0]])).toEqual([false])
  })

  test('so do sha2-256 keys that it singles out', async () => {
    const { node, server, send } = await setUp(1)
    const cids = cidsOf('denied', 50)
    const denied = [0, 31]
    intercept(server, (message, honestly) => {
      if (denied.some((i) => Buffer.compare(message.key, cids[i].multihash.bytes) === 0)) {
        throw new Error('denied')
      }
      return honestly()
    })
    expect(await send(cids)).toEqual(cids.map((_, index) => !denied.includes(index)))
    expect(await countStored(server, cids, node)).toBe(48)
    expect(await send([cids[0]])).toEqual([false])
  })

  test('a node without addresses has no receivers, and blames none', async () => {
    const { send, receivers } = await setUp(1, {}, { addresses: { listen: [] } })
    expect(await receivers()).toEqual([])
    expect(await send([cidOf('a')])).toEqual([false])
  })

  test('a kept stream that the server has reset costs nothing', async () => {
    const { node, server, send } = await setUp(1)
    await send([cidOf('first')])
    for (const stream of server.getConnections(node.peerId)[0].streams) stream.abort(new Error())
    expect(await send(cidsOf('second', 10))).toEqual(Array(10).fill(true))
  })

  test("a js server that has let the node's addresses expire takes them again", async () => {
    const { testnet, node, send } = await setUp(0)
    const server = await testnet.addServer({ peerStore: { maxAddressAge: 60_000 } })
    await testnet.join(node)
    await send([cidOf('first')], server)
    vi.setSystemTime(Date.now() + 120_000)
    onTestFinished(() => vi.useRealTimers())
    expect(await send([cidOf('second')], server)).toEqual([true])
  })

  test('an abort ends a send at once', async () => {
    const { network, server } = await setUp(1)
    const controller = new AbortController()
    intercept(server, () => {
      controller.abort(new Error('enough'))
      return forever()
    })
    const sent = network.send(`${server.peerId}`, recordsOf([cidOf('a')]), controller)
    await expect(sent).rejects.toThrow('enough')
  })
})

describe('a healthy server that cannot list us for one key has still taken the records', () => {
  const popular = cidOf('popular')
  const others = (count, multiaddrs = []) =>
    cidsOf('provider', count).map(({ multihash }) => ({ id: multihash.bytes, multiaddrs }))
  const listing =
    (providers, isAbout = () => true) =>
    async (message, honestly) => {
      const reply = await honestly()
      return message.type === 'GET_PROVIDERS' && isAbout(message.key)
        ? { ...reply, providers }
        : reply
    }
  const isPopular = (key) => Buffer.compare(key, popular.multihash.bytes) === 0

  test.each([
    ['a subset of the providers', () => others(20)],
    ['over 4 MiB', () => others(50, [new Uint8Array(100_000)])],
  ])('its reply is %s', async (_, providers) => {
    const { node, server, send } = await setUp(1)
    intercept(server, listing(providers(), isPopular))
    expect(await send([popular])).toEqual([true])
    expect(await countStored(server, [popular], node)).toBe(1)
  })

  test('it has forgotten another provider, and resets the stream', async () => {
    const { node, server, send } = await setUp(1)
    const cids = cidsOf('forgotten', 30)
    const forgotten = peerIdFromPrivateKey(await generateKeyPair('Ed25519'))
    for (const cid of cids) await server.services.dht.providers.addProvider(cid, forgotten)
    const resets = vi.fn()
    intercept(server, (_, honestly) =>
      honestly().catch((error) => Promise.reject(resets(error) ?? error)),
    )
    expect(await send(cids)).toEqual(Array(30).fill(true))
    expect(await send([cids[0]])).toEqual([true])
    expect(resets).toHaveBeenCalled()
    expect(await countStored(server, cids, node)).toBe(30)
  })

  test('but a short list without us is no subset', async () => {
    const { server, send } = await setUp(1)
    intercept(server, listing(others(3)))
    await expect(send([popular])).rejects.toMatchObject({ name: 'RecordsRefusedError' })
  })
})

describe('connections', () => {
  test('a server that only hangs up is dialled again, and never counts as gone', async () => {
    const onPeer = vi.fn()
    const { node, network, server } = await setUp(1, { onPeer })
    const seen = []
    node.addEventListener('peer:disconnect', () =>
      queueMicrotask(() => seen.push(network.hasPeers())),
    )
    const [first] = node.getConnections()
    await server.hangUp(node.peerId)
    await eventually(() => node.getConnections().some((each) => each !== first)).toBe(true)
    expect(seen).toEqual([true])
    expect(network.hasPeers()).toBe(true)
  })

  test('idle ones to servers are closed to leave room, but not one that is tagged', async () => {
    const { testnet, node, server } = await setUp(7)
    await node.peerStore.merge(server.peerId, { tags: { bootstrap: { value: 50 } } })
    // In so small a network kad-dht would tag every server as a close one.
    for (const { peerId } of testnet.servers) {
      await node.peerStore.merge(peerId, {
        tags: { 'kad-close': undefined, 'keep-alive-kad-dht': undefined },
      })
    }
    node.services.dht.routingTable.closestPeerTagger.stop()
    node.components.connectionManager.setMaxConnections(8)
    const reader = await testnet.createNode()
    await reader.dial(node.getMultiaddrs())
    await eventually(() => node.getConnections().length).toBe(4)
    for (const { peerId } of [server, reader]) expect(node.getConnections(peerId)).toHaveLength(1)
  })
})

describe('a receiver at fault makes the send reject', () => {
  const onRecords = (act) => (message, honestly) =>
    message.type === 'ADD_PROVIDER' ? act() : honestly()
  const reset = () => Promise.reject(new Error('no'))

  test.each([
    ['stores nothing', onRecords(() => undefined), 10, 'RecordsRefusedError'],
    ['resets on every record', onRecords(reset), 10, 'RecordsRefusedError'],
    ['resets on everything', reset, 1, 'RecordsRefusedError'],
    ['stalls', onRecords(forever), 10, 'TimeoutError'],
    [
      'answers about another key',
      async (_, honestly) => honestly().then((reply) => reply && { ...reply, key: hash }),
      10,
      'InvalidMessageError',
    ],
  ])('one that %s', async (_, handle, count, name) => {
    const replyTimeoutMs = name === 'TimeoutError' ? 200 : undefined
    const { server, send } = await setUp(1, { replyTimeoutMs })
    intercept(server, handle)
    await expect(send(cidsOf('fault', count))).rejects.toMatchObject({ name })
  })

  test.each([
    ['a length over the limit', varint.encode(5 << 20), 'InvalidDataLengthError'],
    ['an endless length', new Uint8Array(100_000).fill(0x80), 'InvalidDataLengthLengthError'],
    ['bytes that are no message', Uint8Array.of(3, 0xff, 0xff, 0xff), 'InvalidMessageError'],
    ['an empty message', Uint8Array.of(0), 'InvalidMessageError'],
  ])('one that replies with %s', async (_, bytes, name) => {
    const { testnet, server, send } = await setUp(1)
    await replyWithBytes(server, testnet.protocol, (stream) => stream.send(bytes))
    await expect(send([cidOf('a')])).rejects.toMatchObject({ name })
  })

  test('one that is gone', async () => {
    const { server, send, receivers } = await setUp(1)
    await receivers()
    await server.stop()
    await expect(send([cidOf('a')])).rejects.toThrow()
  })
})

describe('finding receivers', () => {
  test('they are the true closest, and one lookup serves a small network', async () => {
    const { testnet, network } = await setUp(5)
    await network.receivers(hash, 3, options)
    const lookedUp = countMessages(testnet.servers)
    for (const { multihash } of cidsOf('near', 50)) {
      const distance = ({ peerId }) =>
        distanceBetween(
          kademliaPosition(peerId.toMultihash().bytes),
          kademliaPosition(multihash.bytes),
        )
      const closest = testnet.servers.sort((a, b) => distance(a) - distance(b)).slice(0, 3)
      const expected = closest.map(({ peerId }) => `${peerId}`)
      expect(await network.receivers(multihash.bytes, 3, options)).toEqual(expected)
      expect(network.knownReceivers(multihash.bytes, 3)).toEqual(expected)
    }
    expect(lookedUp.FIND_NODE).toBeLessThan(50)
  })

  test('with no peers there are none, and the first to come is reported', async () => {
    const onPeer = vi.fn()
    const { testnet, node, receivers } = await setUp(0, { onPeer })
    expect(await receivers()).toEqual([])
    const server = await testnet.addServer()
    await testnet.join(node)
    expect(onPeer).toHaveBeenCalled()
    expect(await receivers()).toEqual(namesOf([server]))
  })

  test('a peer stays dialable after the peer store has lost it', async () => {
    const { node, server, send, receivers } = await setUp(1)
    await receivers()
    await node.peerStore.delete(server.peerId)
    await node.hangUp(server.peerId)
    await node.peerStore.delete(server.peerId)
    expect(await send([cidOf('a')])).toEqual([true])
  })

  test('a peer that stalls or invents peers hides no honest one', async () => {
    const { testnet, receivers } = await setUp(4, { queryTimeoutMs: 5_000 })
    const [staller, liar, ...honest] = testnet.servers
    const invented = peerIdFromPrivateKey(await generateKeyPair('Ed25519'))
    const id = invented.toMultihash().bytes
    intercept(staller, forever)
    intercept(liar, ({ type }) => ({
      type,
      providers: [],
      closer: [
        { id, multiaddrs: honest[0].getMultiaddrs().map(({ bytes }) => bytes) },
        { id: Uint8Array.of(1, 2, 3), multiaddrs: [multiaddr('/ip4/127.0.0.1').bytes] },
        { id, multiaddrs: [Uint8Array.of(0xff, 0xff)] },
      ],
    }))
    expect(await receivers()).toEqual(namesOf([liar, ...honest]))
  })
})

test('bad arguments are refused', async () => {
  const { node } = await setUp(0)
  expect(() => kademliaNetwork({ services: {} })).toThrow(/kad-dht/)
  expect(() => kademliaNetwork(node, { replyTimeoutMs: 0 })).toThrow(RangeError)
  expect(() => kademliaNetwork(node, { ttl: 1 })).toThrow('Unknown setting: ttl')
})

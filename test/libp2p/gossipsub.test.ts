import { generateKeyPair } from '@libp2p/crypto/keys'
import { createTopicScoreParams } from '@libp2p/gossipsub/score'
import { MemoryDatastore } from 'datastore-core'
import { describe, expect, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/inbox/inbox.js'
import { subscribeWithInbox } from '../../src/net/plugins/gossipsub.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { addressOf, plainGossipsub, reaches, startGossipNode, until } from '../support/gossip.js'

const topic = 'orders'
const textOf = (message) => Buffer.from(message.data).toString()
const say = (node, text) => node.services.pubsub.publish(topic, Buffer.from(text))
const openInbox = (datastore = new MemoryDatastore()) =>
  Inbox.open({ store: datastoreStore(datastore, { namespace: 'test' }) })

/** A real node that notes what gossipsub delivers and, given an inbox, what the helper passes on. */
async function startPeer({ privateKey, gossip, inbox, dial, ...init } = {}) {
  // The message cache lasts a minute, so that a slow machine still restarts within it.
  const options = { heartbeatInterval: 100, mcacheLength: 600, mcacheGossip: 600, ...gossip }
  const node = await startGossipNode({ privateKey, pubsub: plainGossipsub(options) })
  const { pubsub } = node.services
  const peer = { node, pubsub, delivered: [], handled: [], errors: [] }
  pubsub.addEventListener('message', ({ detail }) => peer.delivered.push(textOf(detail)))
  if (inbox === undefined) pubsub.subscribe(topic)
  else {
    peer.subscription = subscribeWithInbox({
      pubsub,
      peerId: node.peerId,
      topic,
      inbox,
      onMessage: (message) => void peer.handled.push(textOf(message)),
      onError: (error, message) => peer.errors.push([error.name, textOf(message)]),
      ...init,
    })
  }
  if (dial !== undefined) {
    await node.dial(addressOf(dial.node))
    await until(() => reaches(node, topic) && reaches(dial.node, topic))
  }
  return peer
}

/** Keeps no mesh, so it offers its cache by gossip, as the peers outside a node's mesh do. */
const startGossiper = (gossip) =>
  startPeer({ gossip: { D: 0, Dlo: 0, Dhi: 0, Dout: 0, Dscore: 0, ...gossip } })

async function stop(peer, inbox, remaining) {
  await peer.subscription?.close()
  await inbox?.close()
  await peer.node.stop()
  await until(() => remaining.node.getPeers().length === 0)
}

describe.each(['StrictSign', 'StrictNoSign'])('with %s', (globalSignaturePolicy) => {
  const gossip = { globalSignaturePolicy }

  /** A subscriber hears two messages, sends one, restarts, and is then sent a fourth. */
  async function restart(datastore) {
    const other = await startGossiper(gossip)
    const options = { privateKey: await generateKeyPair('Ed25519'), gossip, dial: other }
    let inbox = datastore && (await openInbox(datastore))
    const before = await startPeer({ ...options, inbox })
    await say(other.node, 'one')
    await say(other.node, 'two')
    await (before.subscription?.publish(Buffer.from('mine')) ?? say(before.node, 'mine'))
    await until(() => before.delivered.length === 2 && other.delivered.includes('mine'))
    await stop(before, inbox, other)

    inbox = datastore && (await openInbox(datastore))
    const after = await startPeer({ ...options, inbox })
    await until(() => after.delivered.length === 3)
    await say(other.node, 'new')
    await until(() => after.delivered.includes('new'))
    await after.subscription?.close()
    return { before, after }
  }

  test('gossipsub alone repeats old messages after a restart, the node’s own among them', async () => {
    const { after } = await restart()
    expect(after.delivered.sort()).toEqual(['mine', 'new', 'one', 'two'])
  })

  test('the helper passes on only what is new', async () => {
    const { before, after } = await restart(new MemoryDatastore())
    expect(before.handled.sort()).toEqual(['one', 'two'])
    expect(after.delivered).toHaveLength(4)
    expect(after).toMatchObject({ handled: ['new'], errors: [] })
  })

  test('emitSelf does not bring a message back', async () => {
    const peer = await startPeer({
      inbox: await openInbox(),
      gossip: { ...gossip, emitSelf: true },
    })
    await peer.subscription.publish(Buffer.from('mine'))
    await peer.subscription.close()
    expect(peer).toMatchObject({ delivered: ['mine'], handled: [] })
  })
})

test('duplicates and failures are still forwarded, and still earn the sender its score', async () => {
  const scoreParams = {
    decayInterval: 3_600_000,
    topics: {
      [topic]: createTopicScoreParams({
        topicWeight: 1,
        timeInMeshWeight: 0,
        firstMessageDeliveriesWeight: 1,
        meshMessageDeliveriesWeight: 0,
      }),
    },
  }
  async function relayThrough(init) {
    const middle = await startPeer({ gossip: { scoreParams }, ...init })
    const [source, sink] = [await startPeer({ dial: middle }), await startPeer({ dial: middle })]
    await until(() => middle.pubsub.getMeshPeers(topic).length === 2)
    for (const text of ['same', 'same', 'fail']) await say(source.node, text)
    await until(() => sink.delivered.length === 3)
    const { topics } = middle.pubsub.dumpPeerScoreStats()[source.node.peerId]
    return { middle, deliveries: topics[topic] }
  }
  const handled = []
  const plain = await relayThrough({})
  const filtered = await relayThrough({
    inbox: await openInbox(),
    messageId: textOf,
    onMessage(message) {
      if (textOf(message) === 'fail') throw new RangeError('refused')
      handled.push(textOf(message))
    },
  })
  expect(handled).toEqual(['same'])
  expect(filtered.middle.errors).toEqual([['RangeError', 'fail']])
  for (const { deliveries } of [plain, filtered]) {
    expect(deliveries).toMatchObject({ firstMessageDeliveries: 3, invalidMessageDeliveries: 0 })
  }
})

test.each([{ maxPendingMessages: 2 }, { maxPendingBytes: 2 }])(
  'past %j a message is reported, and a later copy is handled',
  async (limit) => {
    const gate = Promise.withResolvers()
    const handled = []
    const inbox = await openInbox()
    const source = await startPeer()
    const peer = await startPeer({
      ...limit,
      inbox,
      dial: source,
      messageId: textOf,
      onMessage: (message) => gate.promise.then(() => handled.push(textOf(message))),
    })
    for (const text of 'abc') {
      await say(source.node, text)
      await until(() => peer.delivered.includes(text))
    }
    expect(peer.errors).toEqual([['SubscriptionFullError', 'c']])
    gate.resolve()
    await until(() => inbox.stats().handled === 2)
    await say(source.node, 'c')
    await until(() => handled.length === 3)
    expect(handled).toEqual(['a', 'b', 'c'])
  },
)

test('close waits for handlers, and leaves a topic that the node had joined before', async () => {
  const gate = Promise.withResolvers()
  const source = await startPeer()
  const inbox = await openInbox()
  const peer = await startPeer({ inbox, dial: source, onMessage: () => gate.promise })
  await say(source.node, 'slow')
  await until(() => peer.delivered.length === 1)
  const closed = peer.subscription.close().then(() => inbox.stats().handled)
  expect(peer.pubsub.getTopics()).toEqual([])
  setImmediate(gate.resolve)
  expect(await closed).toBe(1)

  const init = { pubsub: source.pubsub, peerId: source.node.peerId, topic, inbox }
  await subscribeWithInbox({ ...init, onMessage() {}, onError() {} }).close()
  expect(source.pubsub.getTopics()).toEqual([topic])
  expect(() => subscribeWithInbox({ ...init, onMessage() {} })).toThrow('onError')
})

test('an onMessage that awaits close is told why not', async () => {
  const pubsub = Object.assign(new EventTarget(), { getTopics: () => [], subscribe() {} })
  const { promise: error, resolve: onError } = Promise.withResolvers()
  const onMessage = () => subscription.close()
  const subscription = subscribeWithInbox({ pubsub, topic, onMessage, onError })
  const detail = { topic, type: 'unsigned', data: Buffer.from('a') }
  pubsub.dispatchEvent(new CustomEvent('message', { detail }))
  expect(`${await error}`).toMatch(/TypeError: onMessage cannot await close/)
  await subscription.close()
})

test('with no inbox given, one with a cap drops the repeats', async () => {
  const open = vi.spyOn(Inbox, 'open')
  const handled = []
  const pubsub = Object.assign(new EventTarget(), { getTopics: () => [], subscribe() {} })
  const onMessage = (message) => handled.push(textOf(message))
  const subscription = subscribeWithInbox({ pubsub, topic, onMessage, onError() {} })
  for (const text of 'aba') {
    const detail = { topic, type: 'unsigned', data: Buffer.from(text) }
    pubsub.dispatchEvent(new CustomEvent('message', { detail }))
  }
  await subscription.close()
  expect(handled).toEqual(['a', 'b'])
  expect((await open.mock.results[0].value).settings.maxTrackedMessages).toBe(100_000)
  open.mockRestore()
})

test('a busy copy is handled if the first fails, and reported if the subscription ends', async () => {
  const inbox = await openInbox()
  const gates = { fails: Promise.withResolvers(), hangs: Promise.withResolvers() }
  const errors = []
  const pubsub = Object.assign(new EventTarget(), { getTopics: () => [], subscribe() {} })
  const subscription = subscribeWithInbox({
    pubsub,
    topic,
    inbox,
    onMessage: (message) => message.isFirst && gates[textOf(message)].promise,
    onError: (error, message) => errors.push([error.name, textOf(message)]),
  })
  for (const [at, text] of ['fails', 'hangs', 'fails', 'hangs'].entries()) {
    const detail = { topic, type: 'unsigned', data: Buffer.from(text), isFirst: at < 2 }
    pubsub.dispatchEvent(new CustomEvent('message', { detail }))
  }
  await until(() => inbox.stats().busy >= 2)
  gates.fails.reject(new RangeError('refused'))
  await until(() => inbox.stats().handled === 1)
  const closed = subscription.close()
  await until(() => errors.length === 2)
  gates.hangs.resolve()
  await closed
  expect(errors).toEqual([
    ['RangeError', 'fails'],
    ['SubscriptionClosedError', 'hangs'],
  ])
})

test('stored ids keep their recipe, which tells topics and types apart', async () => {
  const ids = []
  const pubsub = Object.assign(new EventTarget(), { getTopics: () => [], subscribe() {} })
  const inbox = { receive: async (id) => ids.push(Buffer.from(id).toString('hex')) }
  subscribeWithInbox({ pubsub, topic, inbox, onMessage() {}, onError() {} })
  const from = { equals: () => false, toString: () => 'author' }
  for (const message of [{ type: 'signed', from, sequenceNumber: 7n }, { type: 'unsigned' }]) {
    const detail = { topic, data: Buffer.from('data'), ...message }
    pubsub.dispatchEvent(new CustomEvent('message', { detail }))
  }
  expect(ids).toEqual([
    '5c3f1ecf50d1698b7f684f6fad23310ba345446573f253d9986ae01f5cd65ff3',
    'd2e5653c310c2e3addeb59d2993fb28a6d530b19bb1e855db3af42153e0dcc0f',
  ])
})

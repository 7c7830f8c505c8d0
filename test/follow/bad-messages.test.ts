import { generateKeyPair, publicKeyToProtobuf } from '@libp2p/crypto/keys'
import { RPC } from '@libp2p/gossipsub/message'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { varint } from 'multiformats'
import { expect, onTestFinished, test } from 'vitest'
import { rootFeedService, rootTopic } from '../../src/apps/feed/topic.js'
import { createListener } from '../../src/apps/follow/listener.js'
import { addressOf, startGossipNode, until } from '../support/gossip.js'
import { seededRandom } from '../support/random.js'
import { announcement, rootOf, startFollower, startSender } from './support.js'

let sequence = 0

/** A gossipsub message that names `author` and is signed by `signer`. */
async function signed(topic, data, author, signer = author) {
  const seqno = Buffer.alloc(8)
  seqno.writeUInt32BE(++sequence, 4)
  const message = { from: peerIdFromPrivateKey(author).toMultihash().bytes, data, seqno, topic }
  const signature = await signer.sign(
    Buffer.concat([Buffer.from('libp2p-pubsub:'), RPC.Message.encode(message)]),
  )
  return { ...message, signature, key: publicKeyToProtobuf(signer.publicKey) }
}

const frameOf = (...messages) => RPC.encode({ subscriptions: [], messages })
const lengthPrefix = (length) =>
  varint.encodeTo(length, new Uint8Array(varint.encodingLength(length)))
const writeFrame = (stream, frame) =>
  stream.send(Buffer.concat([lengthPrefix(frame.length), frame]))

/** A follower with a relay that writes whatever bytes the test gives it. */
async function startWithRawRelay() {
  const sender = await startSender()
  const relay = await startGossipNode({ pubsub: null })
  const follower = await startFollower([sender.address, '--peer', `${addressOf(relay)}`])
  const connection = await until(() => relay.getConnections()[0])
  const stream = await connection.newStream('/meshsub/1.2.0')
  return { sender, follower, stream, write: (frame) => writeFrame(stream, frame) }
}

test('only what the followed peer signed is taken', async () => {
  const { sender, follower, write } = await startWithRawRelay()
  const { topic, privateKey } = sender
  const stranger = await generateKeyPair('Ed25519')
  const data = announcement(99, 'forged')
  const genuine = () => signed(topic, announcement(1, 'a'), privateKey)

  write(frameOf(await signed(topic, data, stranger)))
  write(frameOf(await signed(topic, data, privateKey, stranger)))
  write(frameOf({ ...(await signed(topic, data, privateKey, stranger)), key: undefined }))
  write(frameOf({ ...(await genuine()), data }))
  write(frameOf({ topic, data }))
  write(frameOf(await signed('another topic', data, privateKey)))
  write(frameOf(await signed(topic, Buffer.from('not an announcement'), privateKey)))
  write(frameOf(await genuine()))

  await follower.waitForStdout(rootOf('a'))
  expect(await follower.stop()).toMatchObject({ code: 0, stdout: [rootOf('a')] })
})

test('fuzzed frames neither crash it, nor hang it, nor get a root printed', async () => {
  const { sender, follower, write } = await startWithRawRelay()
  const { topic, privateKey } = sender
  const random = seededRandom(1)
  const below = (limit) => Math.floor(random() * limit)
  const messageIDs = [Uint8Array.of(1, 2, 3)]
  const valid = RPC.encode({
    subscriptions: [{ topic, subscribe: true }],
    messages: [await signed(topic, announcement(1, 'a'), privateKey)],
    control: {
      ihave: [{ topicID: topic, messageIDs }],
      iwant: [{ messageIDs }],
      graft: [],
      prune: [{ topicID: topic, peers: [], backoff: 1 }],
      idontwant: [{ messageIDs }],
    },
  })
  write(valid)
  for (let round = 0; round < 1500; round++) {
    const frame = Uint8Array.from(
      valid.subarray(0, random() < 0.2 ? below(valid.length) : undefined),
    )
    for (let edits = 1 + below(8); edits > 0; edits--) frame[below(frame.length)] = below(256)
    write(frame)
  }
  // It comes on the same stream, so all the rest has been read by the time that it is printed.
  write(frameOf(await signed(topic, announcement(2, 'b'), privateKey)))
  await follower.waitForStdout(rootOf('b'))
  expect(await follower.stop()).toMatchObject({ code: 0, stdout: [rootOf('a'), rootOf('b')] })
})

test('a frame past the limits is refused, and the sender is still heard', async () => {
  const { sender, follower, stream, write } = await startWithRawRelay()
  const tooMany = await signed(sender.topic, announcement(9, 'crowded'), sender.privateKey)
  write(frameOf(...Array(17).fill(tooMany)))
  // The length alone is enough: the follower closes without waiting for the bytes.
  stream.send(lengthPrefix(64 * 1024 + 1))
  await until(() => stream.remoteWriteStatus === 'closed')

  await sender.say(1, 'a')
  await follower.waitForStdout(rootOf('a'))
  expect(follower.stdout).toEqual([rootOf('a')])
})

test('a share keeps nothing of a stranger’s messages', async () => {
  const privateKey = await generateKeyPair('Ed25519')
  const publisher = peerIdFromPrivateKey(privateKey)
  const topic = rootTopic(publisher)
  const share = await startGossipNode({ privateKey, pubsub: rootFeedService(publisher) })
  const stranger = await generateKeyPair('Ed25519')
  const node = await startGossipNode({ privateKey: stranger, pubsub: null })
  const stream = await node.dialProtocol(addressOf(share), '/meshsub/1.2.0')
  for (let version = 1; version <= 100; version++) {
    writeFrame(stream, frameOf(await signed(topic, announcement(version, 'a'), stranger)))
  }
  writeFrame(stream, RPC.encode({ subscriptions: [{ topic, subscribe: true }], messages: [] }))

  const { pubsub } = share.services
  await until(() => pubsub.getSubscribers(topic).length === 1)
  expect([pubsub.seenCache.size, pubsub.mcache.size]).toEqual([0, 0])
})

test('a connection that stays silent is dropped and dialled anew', async () => {
  const sender = await startSender()
  const heard = []
  const stopping = new AbortController()
  const listener = await createListener({
    signal: stopping.signal,
    emit() {},
    publisher: sender.node.peerId,
    addresses: [addressOf(sender.node)],
    onAnnouncement: (each) => heard.push(each.version),
    silenceMs: 1500,
  })
  onTestFinished(() => {
    stopping.abort()
    return listener.stop()
  })
  listener.connect()
  const first = await until(() => sender.node.getConnections()[0])
  await until(() => first.status !== 'open')
  expect(listener.status().silent).toBe(true)

  await until(() => sender.say(1, 'a').then(() => heard.length > 0))
  expect(listener.status().silent).toBe(false)
})

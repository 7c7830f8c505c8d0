import { MemoryDatastore } from 'datastore-core/memory'
import fc from 'fast-check'
import { Key } from 'interface-datastore'
import * as varint from 'uint8-varint'
import { expect, onTestFinished, test } from 'vitest'
import { deliver } from '../../src/net/dht/delivery.js'
import { PeersReply, ProvidersReply } from '../../src/net/dht/generated/dht.js'
import { decodeReply, FIND_NODE, listingOf } from '../../src/net/dht/messages.js'
import { datastoreProgress, kademliaNetwork } from '../../src/net/index.js'
import { Migration } from '../../src/net/plugins/sweeping-dht/migration.js'
import { ProvidedKeys } from '../../src/net/plugins/sweeping-dht/provided-keys.js'
import { cidOf, cidsOf } from '../support/cids.js'
import { contentsOf, listed } from '../support/datastores.js'
import { recordsOf, replyWithBytes, startTestnet } from '../support/dht.js'

const seed = 20_240_601
const signal = new AbortController().signal
const key = cidOf('key').multihash.bytes
const id = Uint8Array.of(0, 3, 1, 2, 3)
const STORE_ERRORS = ['StoreDamagedError', 'StoreVersionError']

/** Random bytes, or a valid input with a few bytes changed and its end cut off. */
function mangled(valid) {
  const edits = fc.array(fc.tuple(fc.nat(valid.length - 1), fc.nat(255)), { maxLength: 4 })
  const edited = fc
    .tuple(edits, fc.option(fc.nat(valid.length), { freq: 2 }))
    .map(([changes, end]) => {
      const bytes = valid.slice()
      for (const [at, byte] of changes) bytes[at] = byte
      return bytes.subarray(0, end ?? undefined)
    })
  return fc.oneof({ arbitrary: edited, weight: 4 }, { arbitrary: fc.uint8Array(), weight: 1 })
}

async function errorOf(work) {
  try {
    await work()
  } catch (error) {
    return error.name
  }
}

test('a reply is either understood or called invalid', async () => {
  const providers = ProvidersReply.encode({ type: 3, key, providers: [{ id }, { id: key }] })
  const peers = PeersReply.encode({ type: 4, closer: [{ id, addresses: [key, id] }] })
  const property = fc.asyncProperty(mangled(providers), mangled(peers), async (a, b) => {
    for (const parse of [() => listingOf(a, key, id), () => decodeReply(FIND_NODE, b)]) {
      expect([undefined, 'InvalidMessageError']).toContain(await errorOf(parse))
    }
  })
  await fc.assert(property, { seed, numRuns: 3_000 })
})

test('replies with too many entries, or groups nested without end, are refused', () => {
  const crowd = (count) => Array(count).fill({ id, addresses: [] })
  expect(
    decodeReply(FIND_NODE, PeersReply.encode({ type: 4, closer: crowd(128) })).closer,
  ).toHaveLength(128)
  for (const parse of [
    () => decodeReply(FIND_NODE, PeersReply.encode({ type: 4, closer: crowd(129) })),
    () => listingOf(ProvidersReply.encode({ type: 3, providers: crowd(131_073) }), key, id),
    () => listingOf(new Uint8Array(1 << 20).fill(0x7b), key, id),
  ]) {
    expect(parse).toThrow('malformed')
  }
})

test('on a real stream, no reply crashes or hangs a send or a lookup', async () => {
  const testnet = await startTestnet(2)
  const [liar, honest] = testnet.servers
  // The fuzzed replies hold addresses, so this node may dial its two servers and nothing else.
  const allowed = testnet.addresses.map((address) => `${address.decapsulateCode(421)}`)
  const denyDialMultiaddr = (address) => !allowed.includes(`${address.decapsulateCode(421)}`)
  const node = await testnet.createNode({ connectionGater: { denyDialMultiaddr } })
  const network = kademliaNetwork(node, { regionTtlMs: 1 })
  onTestFinished(() => network.close())
  const framed = (bytes) => Uint8Array.of(...varint.encode(bytes.length), ...bytes)
  const providers = [{ id: node.peerId.toMultihash().bytes }]
  const addresses = honest.getMultiaddrs().map(({ bytes }) => bytes)
  const closer = [{ id: honest.peerId.toMultihash().bytes, addresses }]
  let reply = new Uint8Array(0)
  await replyWithBytes(liar, testnet.protocol, (stream) => {
    if (reply.length > 0) stream.send(reply)
    stream.close().catch(() => {})
  })

  const property = fc.asyncProperty(
    mangled(framed(ProvidersReply.encode({ type: 3, key, providers }))),
    mangled(framed(PeersReply.encode({ type: 4, closer }))),
    async (toSend, toLookup) => {
      reply = toSend
      const send = () => network.send(`${liar.peerId}`, recordsOf([cidOf('key')]), { signal })
      const faults = [
        'InvalidMessageError',
        'InvalidDataLengthError',
        'InvalidDataLengthLengthError',
        'RecordsRefusedError',
      ]
      expect([undefined, ...faults]).toContain(await errorOf(send))
      reply = toLookup
      expect(await network.receivers(key, 20, { signal })).toContain(`${honest.peerId}`)
    },
  )
  await fc.assert(property, { seed, numRuns: 40 })
  const sent = network.send(`${honest.peerId}`, recordsOf([cidOf('key')]), { signal })
  expect(await sent).toEqual([true])
})

test('whichever keys a server resets on, a confirmed key is stored and the rest get through', async () => {
  const keys = cidsOf('keys', 40).map(({ multihash }) => multihash.bytes)
  const property = fc.asyncProperty(
    fc.uniqueArray(fc.nat(39), { maxLength: 2 }),
    fc.integer({ min: 3, max: 50 }),
    async (badIndexes, windowSize) => {
      const stored = new Set()
      const offer = async (window) => {
        for (const each of window) {
          if (badIndexes.includes(keys.indexOf(each))) return 'reset'
          stored.add(each)
        }
        return 'stored'
      }
      const answers = await deliver({ windowSize, offer, responds: async () => true }, keys)
      expect(answers).toEqual(keys.map((_, index) => !badIndexes.includes(index)))
      expect(answers).toEqual(keys.map((each) => stored.has(each)))
    },
  )
  await fc.assert(property, { seed, numRuns: 300 })
})

test('a damaged progress head is either still valid, or reported and left alone', async () => {
  const headKey = new Key('/softstate/progress/head')
  const update = { cursor: { position: 0.5, atMs: 1 }, accepted: [key], forgotten: [] }
  const head = { version: 1, scope: 'net', epoch: '1-2', cursor: update.cursor }
  const valid = new TextEncoder().encode(JSON.stringify(head))
  const property = fc.asyncProperty(mangled(valid), async (bytes) => {
    const datastore = new MemoryDatastore()
    await datastore.put(headKey, bytes)
    const before = await contentsOf(datastore)
    const progress = datastoreProgress(datastore, { scope: 'net' })
    const error = await errorOf(() => progress.cursor())
    if (error === undefined) {
      const { position = 0, atMs = 0 } = (await progress.cursor()) ?? {}
      expect(position >= 0 && position < 1 && Number.isFinite(atMs)).toBe(true)
      return
    }
    expect(STORE_ERRORS).toContain(error)
    expect(await errorOf(() => progress.save(update))).toBe(error)
    expect(await contentsOf(datastore)).toEqual(before)
  })
  await fc.assert(property, { seed, numRuns: 1_000 })
})

test('junk among the stored keys hides no good key, and is not deleted', async () => {
  const junk = fc.oneof(fc.string({ unit: 'binary' }), fc.stringMatching(/^[a-z2-7=]{1,300}$/))
  const property = fc.asyncProperty(junk, async (name) => {
    const datastore = new MemoryDatastore()
    const keys = new ProvidedKeys(datastore, { prefix: '/keys', keepsCancels: false })
    const junkKey = new Key(`/keys/provided/${name}`)
    await datastore.put(junkKey, Uint8Array.of(1))
    await datastore.put(new Key(`/dht/provider/${name}/self`), Uint8Array.of(1))
    await keys.provide(key)
    await new Migration(datastore, keys, { prefix: '/dht', peerId: 'self' }).run(signal)

    const found = []
    const error = await errorOf(async () => {
      for await (const hash of keys.list('provided', signal)) found.push(hash)
    })
    expect([undefined, 'StoreDamagedError']).toContain(error)
    expect(found).toContainEqual(key)
    expect(await listed(datastore.queryKeys({}))).toContainEqual(junkKey)
  })
  await fc.assert(property, { seed, numRuns: 300 })
})

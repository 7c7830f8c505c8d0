import { once } from 'node:events'
import { yamux } from '@libp2p/yamux'
import fc from 'fast-check'
import * as lengthPrefixed from 'it-length-prefixed'
import { createLibp2p } from 'libp2p'
import { CID } from 'multiformats/cid'
import { reader, writer } from 'protons-runtime'
import { expect, onTestFinished, test } from 'vitest'
import {
  BITSWAP_PROTOCOL,
  LARGEST_REQUEST_BYTES,
  MOST_CONNECTIONS_SERVED,
  MOST_STREAMS,
  MOST_STREAMS_PER_CONNECTION,
  serveBitswap,
} from '../../src/content/bitswap/responder.js'
import { MOST_WANTS, Wantlist } from '../../src/content/bitswap/wantlist.js'
import { baseNodeOptions } from '../../src/libp2p/node/base-options.js'
import { cidOf, cidsOf } from '../support/cids.js'
import { eventually, idOf, MIB } from './support.js'

function request(wants, { full = false } = {}) {
  const output = writer().uint32(10).fork()
  for (const { cid, cancel = false, have = false, sendDontHave = false } of wants) {
    output.uint32(10).fork().uint32(10).bytes(cid.bytes).uint32(16).int32(-1)
    output.uint32(24).bool(cancel).uint32(32).bool(have).uint32(40).bool(sendDontHave).ldelim()
  }
  return output.uint32(16).bool(full).ldelim().finish()
}

function* answersIn(message) {
  for (const input = reader(message); input.pos < input.len; ) {
    const isPayload = input.uint32() === 26
    const fields = reader(input.bytes())
    const first = fields.skip().bytes()
    fields.skip()
    yield isPayload
      ? `${Buffer.from(first).toString('hex')} ${Buffer.from(fields.bytes()).subarray(0, 20)}`
      : `${fields.bool() ? 'lacks' : 'has'} ${CID.decode(first)}`
  }
}

async function startNode(listen = []) {
  // A fixed window, so that how far a sender may run ahead does not depend on timing.
  const streamMuxers = [yamux({ streamOptions: { maxStreamWindowSize: 256 * 1024 } })]
  const node = await createLibp2p({ ...baseNodeOptions(), streamMuxers, addresses: { listen } })
  onTestFinished(() => node.stop())
  return node
}

async function startServer(contents) {
  const blocks = new Map(contents.map((content) => [idOf(content), Buffer.from(content)]))
  const node = await startNode(['/ip4/127.0.0.1/tcp/0'])
  const server = { node, reads: 0 }
  const read = async (id) => {
    server.reads++
    return blocks.get(id)
  }
  await serveBitswap(node, { has: (id) => blocks.has(id), read })
  return server
}

async function startClient(server, beforeReading = async () => {}) {
  const node = await startNode()
  const answers = []
  await node.handle(BITSWAP_PROTOCOL, async (stream) => {
    await beforeReading(stream)
    for await (const message of lengthPrefixed.decode(stream)) answers.push(...answersIn(message))
    await stream.close()
  })
  const open = () => node.dialProtocol(server.node.getMultiaddrs(), BITSWAP_PROTOCOL)
  async function send(bytes) {
    const stream = await open()
    stream.send(bytes)
    return stream
  }
  return {
    node,
    answers,
    open,
    send,
    ask: (wants) => send(lengthPrefixed.encode.single(request(wants))),
  }
}

const wantsAfter = (...messages) => {
  const wantlist = new Wantlist()
  for (const message of messages) wantlist.apply(message, () => true)
  return Array.from({ length: wantlist.size }, () => wantlist.take())
}

test('it answers with blocks and presences, under the CID that was asked for', async () => {
  const client = await startClient(await startServer(['one', 'two', '']))
  await client.ask([
    { cid: cidOf('silent') },
    { cid: cidOf('one') },
    { cid: CID.createV0(cidOf('one').multihash) },
    { cid: cidOf('') },
    { cid: cidOf('two'), have: true },
    { cid: cidOf('absent'), sendDontHave: true },
  ])
  await eventually(() => client.answers).toEqual([
    '01551220 one',
    '00701220 one',
    '01551220 ',
    `has ${cidOf('two')}`,
    `lacks ${cidOf('absent')}`,
  ])
})

test('a cancel, a full list and a second want change what waits', () => {
  const [a, b] = cidsOf('want', 2).map((cid) => ({ cid }))
  expect(wantsAfter(request([a, b]), request([{ ...a, cancel: true }]))).toMatchObject([
    { id: idOf('want 1') },
  ])
  expect(wantsAfter(request([a]), request([b], { full: true }))).toMatchObject([
    { id: idOf('want 1') },
  ])
  expect(wantsAfter(request([a, { ...a, have: true }]))).toMatchObject([{ wantsBytes: true }])
})

test('no more than the limit waits for one peer', () => {
  const wants = cidsOf('want', MOST_WANTS + 10).map((cid) => ({ cid }))
  expect(wantsAfter(request(wants.slice(10)), request(wants.slice(0, 10)))).toHaveLength(MOST_WANTS)
  expect(() => wantsAfter(request(wants))).toThrow('Too long a wantlist')
})

test('too long a message is refused at its length prefix', async () => {
  const client = await startClient(await startServer([]))
  const stream = await client.send(
    writer()
      .uint32(LARGEST_REQUEST_BYTES + 1)
      .finish(),
  )
  await eventually(() => stream.status).toBe('reset')
})

test('streams past the limit are reset, and other peers are still served', async () => {
  const server = await startServer(['one'])
  const greedy = await startClient(server)
  const streams = []
  while (streams.length < MOST_STREAMS_PER_CONNECTION) streams.push(await greedy.open())
  const extra = await greedy.open().catch(() => ({ status: 'reset' }))
  await eventually(() => extra.status).toBe('reset')
  expect(streams.every(({ status }) => status === 'open')).toBe(true)

  const client = await startClient(server)
  await client.ask([{ cid: cidOf('one') }])
  await eventually(() => client.answers).toEqual(['01551220 one'])
})

test('the limits on all streams and on connections being answered hold across connections', async () => {
  const node = await startNode(['/ip4/127.0.0.1/tcp/0'])
  let reads = 0
  const neverEnds = () => new Promise(() => reads++)
  await serveBitswap(node, { has: () => true, read: neverEnds })
  const client = await startClient({ node })
  const want = lengthPrefixed.encode.single(request([{ cid: cidOf('one') }]))
  const connections = []
  const streams = []
  for (let count = 0; count <= MOST_CONNECTIONS_SERVED; count++) {
    connections.push(await client.node.dial(node.getMultiaddrs(), { force: true }))
    streams.push(await connections[count].newStream(BITSWAP_PROTOCOL))
    streams[count].send(want)
  }
  const statuses = (status) => streams.filter((stream) => stream.status === status).length
  await eventually(() => [reads, statuses('reset')]).toEqual([MOST_CONNECTIONS_SERVED, 1])

  for (let count = MOST_CONNECTIONS_SERVED; count < MOST_STREAMS + 3; count++) {
    const opening = connections[count % connections.length].newStream(BITSWAP_PROTOCOL)
    streams.push(await opening.catch(() => ({ status: 'reset' })))
  }
  await eventually(() => [statuses('open'), statuses('reset')]).toEqual([MOST_STREAMS, 4])
})

test('a peer that stops reading stops the reads for it, and holds up no other', async () => {
  const large = Array.from({ length: 24 }, (_, index) => `${index}`.padEnd(MIB))
  const server = await startServer([...large, 'small'])
  const gate = new EventTarget()
  const slow = await startClient(server, async (stream) => {
    // It first takes some, since a sender may honour only the first pause.
    stream.addEventListener('message', function pauseLater() {
      if (slow.answers.length < 3) return
      stream.removeEventListener('message', pauseLater)
      stream.pause()
      gate.dispatchEvent(new Event('paused'))
      void once(gate, 'open').then(() => stream.resume())
    })
  })
  const paused = once(gate, 'paused')
  await slow.ask(large.map((content) => ({ cid: cidOf(content) })))
  await paused

  const other = await startClient(server)
  await other.ask([{ cid: cidOf('small') }])
  await eventually(() => other.answers).toHaveLength(1)
  expect(server.reads).toBeLessThan(8)
  gate.dispatchEvent(new Event('open'))
  await eventually(() => slow.answers).toHaveLength(large.length)
})

const validRequest = request(cidsOf('fuzz', 3).map((cid) => ({ cid, sendDontHave: true })))
const mangledRequest = fc.oneof(
  fc.uint8Array({ maxLength: 200 }),
  fc.nat(validRequest.length).map((length) => validRequest.subarray(0, length)),
  fc
    .array(fc.tuple(fc.nat(validRequest.length - 1), fc.nat(255)), { minLength: 1 })
    .map((edits) => {
      const bytes = Uint8Array.from(validRequest)
      for (const [index, byte] of edits) bytes[index] = byte
      return bytes
    }),
  // Runs of one byte make endless varints and deeply nested groups.
  fc.nat(255).map((byte) => new Uint8Array(20_000).fill(byte)),
)

test('any bytes give well-formed wants or an error', () => {
  const outcomes = { parsed: 0, refused: 0 }
  fc.assert(
    fc.property(mangledRequest, (bytes) => {
      let wants = []
      try {
        wants = wantsAfter(bytes)
        outcomes.parsed++
      } catch (error) {
        expect(error).toBeInstanceOf(Error)
        outcomes.refused++
      }
      for (const { cid } of wants) expect(CID.decode(cid.bytes).equals(cid)).toBe(true)
    }),
    { seed: 1, numRuns: 3_000 },
  )
  expect(Math.min(outcomes.parsed, outcomes.refused)).toBeGreaterThan(100)
})

test('after mangled messages and frames, every stream has ended and it still serves', async () => {
  const server = await startServer(['one'])
  const client = await startClient(server)
  for (const [index, bytes] of fc.sample(mangledRequest, { seed: 2, numRuns: 150 }).entries()) {
    const stream = await client.open()
    const ended = once(stream, 'close')
    stream.send(index % 3 === 0 ? bytes : lengthPrefixed.encode.single(bytes))
    await Promise.all([ended, stream.close().catch(() => {})])
  }
  await client.ask([{ cid: cidOf('one') }])
  await eventually(() => client.answers).toContain('01551220 one')
})

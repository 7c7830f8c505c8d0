import { once } from 'node:events'
import { yamux } from '@libp2p/yamux'
import fc from 'fast-check'
import * as lengthPrefixed from 'it-length-prefixed'
import { createLibp2p } from 'libp2p'
import { CID } from 'multiformats/cid'
import { reader, writer } from 'protons-runtime'
import { expect, onTestFinished, test } from 'vitest'
import { BITSWAP_PROTOCOL, LARGEST_MESSAGE_BYTES } from '../../src/content/bitswap/messages.js'
import { FULL_WANTLIST, MOST_IDLE_STREAMS } from '../../src/content/bitswap/requester.js'
import { MOST_RESPONSES_AT_ONCE, serveBitswap } from '../../src/content/bitswap/responder.js'
import { MOST_UNMET_WANTS, Wantlist } from '../../src/content/bitswap/wantlist.js'
import { baseNodeOptions } from '../../src/net/node/base-options.js'
import { eventually, idOf, MIB } from '../files/support.js'
import { cidOf, cidsOf } from '../support/cids.js'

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

async function startServer(contents, limits) {
  const blocks = new Map(contents.map((content) => [idOf(content), Buffer.from(content)]))
  const node = await startNode(['/ip4/127.0.0.1/tcp/0'])
  const server = { node, blocks, reads: 0 }
  const read = async (id) => {
    server.reads++
    return blocks.get(id)
  }
  await serveBitswap(node, { has: (id) => blocks.has(id), read }, limits)
  return server
}

async function startClient(server, beforeReading = async () => {}) {
  const node = await startNode()
  const answers = []
  const onStream = async (stream) => {
    await beforeReading(stream)
    for await (const message of lengthPrefixed.decode(stream)) answers.push(...answersIn(message))
    await stream.close()
  }
  await node.handle(BITSWAP_PROTOCOL, onStream, { maxOutboundStreams: 1_000 })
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
  for (const message of messages) wantlist.apply(message)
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

test('a message of 4 MiB and those behind it are answered to the last want', async () => {
  const client = await startClient(await startServer(['one']))
  const absent = cidsOf('absent', 110_000).map((cid) => ({ cid, sendDontHave: true }))
  const largest = request(absent.slice(0, 73_500))
  expect(largest.length / LARGEST_MESSAGE_BYTES).toBeCloseTo(1, 2)
  expect(73_500).toBeGreaterThan(FULL_WANTLIST)
  const stream = await client.send(lengthPrefixed.encode.single(largest))
  for (let start = 73_500; start < absent.length; start += 1_000) {
    stream.send(lengthPrefixed.encode.single(request(absent.slice(start, start + 1_000))))
  }
  await client.ask([{ cid: cidOf('one') }])
  await expect.poll(() => client.answers.length, { timeout: 55_000 }).toBe(absent.length + 1)
  expect(new Set(client.answers).size).toBe(absent.length + 1)
})

test('a want for a block that comes later is answered then, unless it was cancelled', async () => {
  const server = await startServer([])
  const client = await startClient(server)
  const [cancelled, late] = ['cancelled', 'late'].map((text) => ({ cid: cidOf(text) }))
  await client.ask([cancelled, late])
  await client.ask([
    { ...cancelled, cancel: true },
    { cid: cidOf('absent'), sendDontHave: true },
  ])
  await eventually(() => client.answers).toHaveLength(1)
  for (const text of ['cancelled', 'late']) server.blocks.set(idOf(text), Buffer.from(text))
  await eventually(() => client.answers.slice(1)).toEqual(['01551220 late'])
})

test('only so many wants for blocks that are not held are remembered', () => {
  const wantlist = new Wantlist()
  wantlist.apply(request(cidsOf('want', MOST_UNMET_WANTS + 10).map((cid) => ({ cid }))))
  while (wantlist.size > 0) wantlist.keepUnmet(wantlist.take())
  expect(wantlist.bytes).toBe(0)
  wantlist.revive(() => true)
  expect(wantlist.size).toBe(MOST_UNMET_WANTS)
})

test('an answer whose stream is reset is sent again', async () => {
  const large = 'large'.padEnd(MIB)
  let streams = 0
  const client = await startClient(await startServer([large]), async (stream) => {
    if (streams++ > 0) return
    stream.addEventListener('message', () => stream.abort(new Error('Not now')))
  })
  await client.ask([{ cid: cidOf(large) }])
  await eventually(() => client.answers).toHaveLength(1)
  expect(streams).toBe(2)
})

test('too long a message is refused at its length prefix', async () => {
  const client = await startClient(await startServer([]))
  const stream = await client.send(
    writer()
      .uint32(LARGEST_MESSAGE_BYTES + 1)
      .finish(),
  )
  await eventually(() => stream.status).toBe('reset')
})

test('hundreds of open streams on one connection are all answered', async () => {
  const texts = Array.from({ length: 200 }, (_, index) => `${index}`)
  const server = await startServer(texts)
  const client = await startClient(server)
  const connection = await client.node.dial(server.node.getMultiaddrs())
  for (const text of texts) {
    const stream = await connection.newStream(BITSWAP_PROTOCOL)
    stream.send(lengthPrefixed.encode.single(request([{ cid: cidOf(text) }])))
  }
  await eventually(() => client.answers).toHaveLength(texts.length)
})

test('past the memory for requests, the peer that holds most is disconnected', async () => {
  const server = await startServer(['one'], { mostRequestBytes: MIB })
  const [modest, greedy] = [await startClient(server), await startClient(server)]
  const waiting = await modest.open()
  const unfinished = lengthPrefixed.encode.single(new Uint8Array(3 * MIB)).subarray(0, 2 * MIB)
  await greedy.send(unfinished)
  await eventually(() => greedy.node.getConnections()).toEqual([])
  waiting.send(lengthPrefixed.encode.single(request([{ cid: cidOf('one') }])))
  await eventually(() => modest.answers).toEqual(['01551220 one'])
})

test('connections past those being answered wait for their turn', async () => {
  const node = await startNode(['/ip4/127.0.0.1/tcp/0'])
  const gate = Promise.withResolvers()
  let reads = 0
  const read = () => {
    reads++
    return gate.promise
  }
  await serveBitswap(node, { has: () => true, read })
  const client = await startClient({ node })
  for (let count = 0; count < MOST_RESPONSES_AT_ONCE + 3; count++) {
    const connection = await client.node.dial(node.getMultiaddrs(), { force: true })
    const stream = await connection.newStream(BITSWAP_PROTOCOL)
    stream.send(lengthPrefixed.encode.single(request([{ cid: cidOf('one') }])))
    await Promise.all([once(stream, 'close'), stream.close()])
  }
  expect(reads).toBe(MOST_RESPONSES_AT_ONCE)
  gate.resolve(Buffer.from('one'))
  await eventually(() => client.answers).toHaveLength(MOST_RESPONSES_AT_ONCE + 3)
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

test('a few idle streams stay open and are answered, and the rest are reset', async () => {
  const client = await startClient(await startServer(['one'], { idleAfterMs: 20 }))
  const streams = await Promise.all(Array.from({ length: MOST_IDLE_STREAMS + 3 }, client.open))
  const stillOpen = () => streams.filter(({ status }) => status === 'open')
  await eventually(stillOpen).toHaveLength(MOST_IDLE_STREAMS)
  stillOpen()[0].send(lengthPrefixed.encode.single(request([{ cid: cidOf('one') }])))
  await eventually(() => client.answers).toEqual(['01551220 one'])
})

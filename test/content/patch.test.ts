import { once } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import * as lengthPrefixed from 'it-length-prefixed'
import { createLibp2p } from 'libp2p'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Asker } from '../../src/content/patch/asker.js'
import { Basis } from '../../src/content/patch/basis.js'
import { chunksOf } from '../../src/content/patch/chunks.js'
import {
  answerTo,
  bytesIn,
  decodeQuestion,
  decodeSketch,
  encodeQuestion,
  PATCH_PROTOCOL,
} from '../../src/content/patch/messages.js'
import { Panel } from '../../src/content/patch/panel.js'
import { Patcher } from '../../src/content/patch/patcher.js'
import { servePatches } from '../../src/content/patch/responder.js'
import { blockIdOf } from '../../src/content/unixfs/block.js'
import { baseNodeOptions } from '../../src/net/node/base-options.js'
import { forever } from '../support/dht.js'
import { mutationsOf } from '../support/mutations.js'
import { noise } from '../support/snapshot.js'

const KIB = 1024
const BLOCK_BYTES = 128 * KIB
const OLD = noise(40 * BLOCK_BYTES)
const SEED = { seed: 23, numRuns: 2000 }
const cut = (start, end?) => OLD.subarray(start, end)
const piecesOf = (bytes, size) =>
  Array.from({ length: Math.ceil(bytes.length / size) }, (_, n) =>
    bytes.subarray(n * size, (n + 1) * size),
  )

const holderOf = (blocks, change = (answer, _question) => answer) => ({
  ask: vi.fn(async (question) =>
    change(answerTo(decodeQuestion(encodeQuestion(question)), blocks.get(question.id)), question),
  ),
  close() {},
})

/** Follows an edit. `cost` counts the answers, and the blocks that were given up. */
async function follow(old, edited, holdersOf = (blocks) => [holderOf(blocks)], isDue = false) {
  const leaves = piecesOf(edited, BLOCK_BYTES)
  const blocks = new Map(leaves.map((leaf) => [blockIdOf(leaf), leaf]))
  const wanted = new Set(blocks.keys())
  for (const leaf of piecesOf(old, BLOCK_BYTES)) wanted.delete(blockIdOf(leaf))
  const outcome = { cost: 0, rebuilt: 0, givenUp: 0, denied: 0, holders: holdersOf(blocks) }
  const ended = Promise.withResolvers()
  const end = (id) => wanted.delete(id) && wanted.size === 0 && ended.resolve(undefined)
  const onGivenUp = (id, isDenied) => {
    outcome[isDenied ? 'denied' : 'givenUp']++
    outcome.cost += blocks.get(id).length
    end(id)
  }
  const patcher = new Patcher({
    isWanted: (id) => wanted.has(id),
    isDueFromFellow: () => isDue,
    onAnswer: (bytes) => (outcome.cost += bytes),
    onRebuilt(id, block) {
      if (Buffer.compare(block, blocks.get(id)) !== 0) ended.reject(new Error('A false block'))
      outcome.rebuilt++
      end(id)
    },
    onGivenUp,
  })
  for (const holder of outcome.holders) patcher.addHolder(holder, true)
  const read = (offset, into) => old.copy(into, 0, offset) === into.length
  const older = { size: old.length, newSize: edited.length, read }
  for (const [index, leaf] of leaves.entries()) {
    const link = { id: blockIdOf(leaf), codec: 0x55, totalBytes: leaf.length }
    const place = { older, offset: index * BLOCK_BYTES }
    if (wanted.has(link.id) && !patcher.add({ link, place })) onGivenUp(link.id, false)
  }
  await ended.promise
  return outcome
}

describe('an edit of 5 MiB costs little more than its new bytes', () => {
  const fresh = (bytes) => noise(bytes, 1)
  test.each([
    ['an insert near the start', [cut(0, 999), fresh(100), cut(999)], 20],
    ['an append', [cut(0, -999), fresh(50 * KIB)], 50 + 60],
    ['a deletion in the middle', [cut(0, 1e6), cut(2.5e6)], 20],
    ['a hundred inserts', piecesOf(OLD, 52_429).flatMap((each) => [each, fresh(9)]), 330],
    ['a large insert', [cut(0, 1e6), fresh(2000 * KIB), cut(1e6)], 2000 + 100],
    ['moved sections', [cut(4e6), cut(1e6, 2e6), cut(0, 1e6), cut(2e6, 4e6)], 50],
    ['a rewrite', [fresh(OLD.length)], 5120 + 5],
  ])('%s', async (_, parts, mostKib) => {
    const { cost } = await follow(OLD, Buffer.concat(parts))
    expect(cost / KIB).toBeLessThan(mostKib)
  })

  test('lines taken out of a text that repeats itself', async () => {
    const lines = Array.from({ length: 150_000 }, (_, n) => `INSERT INTO t VALUES (${n}, 0);\n`)
    const [old, edited] = [lines, lines.filter((_, n) => n % 10_000 > 0)]
    const { cost } = await follow(Buffer.from(old.join('')), Buffer.from(edited.join('')))
    expect(cost / KIB).toBeLessThan(200)
  })
})

test.each([
  ['much', 64 * KIB, { rebuilt: 0, givenUp: 40 }],
  ['little', KIB, { rebuilt: 40, givenUp: 0 }],
])("a fellow's block of which %s is new", async (_, newBytes, expected) => {
  const parts = piecesOf(OLD, BLOCK_BYTES).flatMap((each) => [
    each.subarray(0, -newBytes),
    each.subarray(-newBytes).map((byte) => ~byte),
  ])
  expect(await follow(OLD, Buffer.concat(parts), undefined, true)).toMatchObject(expected)
})

test('a block with a few small edits is found with no index of its surroundings', () => {
  const edits = piecesOf(cut(KIB * KIB, 2 * KIB * KIB), 300 * KIB)
  const block = Buffer.concat(edits.map((piece) => piece.subarray(100)))
  let readBytes = 0
  const read = (offset, into) => {
    readBytes += into.length
    return OLD.copy(into, 0, offset) === into.length
  }
  const basis = new Basis({ size: OLD.length, newSize: OLD.length, read })
  const matching = basis.match(chunksOf(block), { offset: KIB * KIB, length: block.length }, [])
  let step = matching.next()
  while (!step.done) step = matching.next()
  expect(bytesIn(step.value.gaps)).toBeLessThan(16 * KIB)
  expect(readBytes).toBeLessThan(2.5 * block.length)
})

describe('holders', () => {
  const EDITED = Buffer.concat(
    piecesOf(OLD, BLOCK_BYTES).flatMap((each) => [each.subarray(1), Buffer.of(7)]),
  )

  test('one that lies makes no block, and is soon asked no more', async () => {
    const lie = (answer, { ranges }) => (ranges.length > 0 ? Buffer.alloc(answer.length) : answer)
    const { rebuilt, givenUp, holders } = await follow(OLD, EDITED, (all) => [holderOf(all, lie)])
    expect({ rebuilt, givenUp }).toEqual({ rebuilt: 0, givenUp: 40 })
    expect(holders[0].ask.mock.calls.length).toBeLessThan(40)
  })

  test('those that lack the blocks or fail are passed over', async () => {
    const failing = holderOf(new Map(), () => Promise.reject(new Error('No such protocol')))
    const lacking = holderOf(new Map())
    expect(await follow(OLD, EDITED, (all) => [failing, lacking, holderOf(all)])).toMatchObject({
      rebuilt: 40,
    })
    expect(await follow(OLD, EDITED, () => [lacking])).toMatchObject({ denied: 40 })
    expect(await follow(OLD, EDITED, () => [lacking, failing])).toMatchObject({ givenUp: 40 })
  })

  test('one that is slow is overtaken, and then asked last', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval', 'performance'] })
    onTestFinished(() => void vi.useRealTimers())
    const question = { id: blockIdOf(OLD.subarray(0, 9)), ranges: [] }
    const slow = holderOf(new Map(), forever)
    const quick = holderOf(new Map([[question.id, cut(0, 9)]]))
    const panel = new Panel()
    for (const holder of [slow, quick]) panel.add(holder, true)
    const replies = Promise.all([panel.ask(question), panel.ask(question)])
    await vi.advanceTimersByTimeAsync(1_000)
    expect(await replies).toMatchObject([{ from: quick }, { from: quick }])
    await panel.ask(question)
    expect(slow.ask).toHaveBeenCalledTimes(2)
  })
})

test.each([
  ['comes within three seconds gives the patch', 2_999, ['rebuilt']],
  ['stays away has the block fetched whole', 3_000, ['given up']],
])('only a trusted holder is asked, and one that %s', async (_, afterMs, expected) => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => void vi.useRealTimers())
  const block = cut(100, 100 + BLOCK_BYTES)
  const id = blockIdOf(block)
  const [stranger, origin] = [0, 1].map(() => holderOf(new Map([[id, block]])))
  const outcomes = []
  const patcher = new Patcher({
    isWanted: () => outcomes.length === 0,
    isDueFromFellow: () => false,
    onAnswer() {},
    onRebuilt: () => outcomes.push('rebuilt'),
    onGivenUp: (_, isDenied) => outcomes.push(isDenied ? 'denied' : 'given up'),
  })
  patcher.addHolder(stranger, false)
  const read = (offset, into) => OLD.copy(into, 0, offset) === into.length
  const place = { older: { size: OLD.length, newSize: OLD.length, read }, offset: 0 }
  expect(patcher.add({ link: { id, codec: 0x55, totalBytes: BLOCK_BYTES }, place })).toBe(true)
  await nextTurn()
  await vi.advanceTimersByTimeAsync(afterMs)
  patcher.addHolder(origin, true)
  while (outcomes.length === 0) await nextTurn()
  expect(outcomes).toEqual(expected)
  expect(stranger.ask).not.toHaveBeenCalled()
})

describe('the format', () => {
  const block = cut(0, 20_000)
  const id = blockIdOf(block)
  const ranges = [
    { offset: 5, length: 10 },
    { offset: 300, length: 19_000 },
  ]

  /** Damage is refused as a `RangeError`, or passes `check`. Both must happen. */
  function fuzz(samples, decode, check) {
    const outcomes = new Set()
    const property = (bytes) => {
      let decoded: unknown
      try {
        decoded = decode(bytes)
      } catch (error) {
        return void outcomes.add(error.name)
      }
      outcomes.add('read')
      check(decoded, bytes)
    }
    fc.assert(fc.property(fc.oneof(mutationsOf(samples), fc.uint8Array()), property), SEED)
    expect([...outcomes].sort()).toEqual(['RangeError', 'read'])
  }

  test('both ends cut alike, in every release', () => {
    expect(chunksOf(block).slice(0, 3)).toMatchInlineSnapshot(`
      [
        {
          "checksum": 178688491,
          "length": 1397,
          "offset": 0,
        },
        {
          "checksum": 2772151559,
          "length": 1268,
          "offset": 1397,
        },
        {
          "checksum": 2490926936,
          "length": 1486,
          "offset": 2665,
        },
      ]
    `)
  })

  test('no damaged question gets more than its block', () => {
    const samples = [encodeQuestion({ id, ranges }), encodeQuestion({ id, ranges: [] })]
    const decode = (bytes) => [decodeQuestion(bytes), answerTo(decodeQuestion(bytes), block)]
    fuzz(samples, decode, ([question, answer], bytes) => {
      expect(encodeQuestion(question)).toEqual(Buffer.from(bytes))
      expect(answer.length).toBeLessThanOrEqual(block.length)
      if (question.ranges.length > 0) expect(answer.length).toBe(bytesIn(question.ranges))
    })
  })

  test('no damaged sketch reaches past its block', () => {
    const decode = (bytes) => decodeSketch(bytes, block.length)
    fuzz([answerTo({ id, ranges: [] }, block)], decode, (chunks) => {
      expect(bytesIn(chunks)).toBe(block.length)
      expect(chunks.length).toBeLessThanOrEqual(Math.ceil(block.length / KIB))
    })
  })
})

describe('a holder on the network', () => {
  const block = cut(0, BLOCK_BYTES)
  const sketch = { id: blockIdOf(block), ranges: [] }

  async function connect(limits = {}, mayRead = async (_peer) => true) {
    const [server, client] = await Promise.all(
      [['/ip4/127.0.0.1/tcp/0'], []].map((listen) =>
        createLibp2p({ ...baseNodeOptions(), addresses: { listen } }),
      ),
    )
    onTestFinished(async () => void (await Promise.all([client.stop(), server.stop()])))
    const read = vi.fn(async (id, peer) =>
      (await mayRead(peer)) && id === sketch.id ? block : undefined,
    )
    await servePatches(server, { has: () => true, read }, () => {}, limits)
    const connection = await client.dial(server.getMultiaddrs())
    return { read, connection, asker: new Asker(connection), peer: `${client.peerId}` }
  }

  test('says of a block that the peer may not read what it says of one that it lacks', async () => {
    const { asker, read, peer } = await connect({}, async () => false)
    const pastTheEnd = { ...sketch, ranges: [{ offset: BLOCK_BYTES, length: 1 }] }
    for (const question of [sketch, pastTheEnd]) expect(await asker.ask(question)).toHaveLength(0)
    expect(read).toHaveBeenCalledWith(sketch.id, peer)
  })

  test('reads for a peer no faster than its allowance', async () => {
    const limits = { burstBytes: 2.5 * BLOCK_BYTES, unsentBytesPerSecond: 1, idleAfterMs: 2_000 }
    const { asker, read } = await connect(limits)
    await Promise.allSettled(Array.from({ length: 10 }, () => asker.ask(sketch)))
    expect(read).toHaveBeenCalledTimes(3)
  })

  test('resets a stream that breaks the format or piles up questions, and goes on serving', async () => {
    const { asker, connection } = await connect({ mostQuestionBytes: 1_000 })
    const question = lengthPrefixed.encode.single(encodeQuestion(sketch)).subarray()
    for (const bytes of [
      Buffer.of(1, 9),
      Buffer.of(255, 255, 1),
      Buffer.concat(Array(99).fill(question)),
    ]) {
      const stream = await connection.newStream(PATCH_PROTOCOL)
      stream.send(bytes)
      await once(stream, 'close')
      expect(stream.status).toBe('reset')
    }
    expect(decodeSketch(await asker.ask(sketch), BLOCK_BYTES)).toEqual(chunksOf(block))
  })
})

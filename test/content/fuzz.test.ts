import fc from 'fast-check'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import * as lengthPrefixed from 'it-length-prefixed'
import { writer } from 'protons-runtime'
import { expect, test } from 'vitest'
import { decodeRequest } from '../../src/content/bitswap/messages.js'
import { Dispatcher } from '../../src/content/fetch/dispatcher.js'
import { encodeWants, MessageSplitter, readResponse } from '../../src/content/fetch/wire.js'
import { blockIdOf, cidOf } from '../../src/content/unixfs/block.js'
import { readNode } from '../../src/content/unixfs/read-node.js'
import { Blocks } from '../support/content.js'
import { mutationsOf } from '../support/mutations.js'
import { noise } from '../support/snapshot.js'

const SEED = { seed: 12, numRuns: 3000 }

const linkOf = (n, codec = 0x55) => ({ id: blockIdOf(Buffer.from(`${n}`)), codec, totalBytes: 0 })

test('a damaged node is refused as bad content, or read with sizes that add up', async () => {
  const blocks = new Blocks()
  const options = { chunker: fixedSize({ chunkSize: 20 }), rawLeaves: false }
  for (const shardSplitThresholdBytes of [1, 1e6]) {
    await blocks.import({ a: noise(50), 'b/c': 'c' }, { ...options, shardSplitThresholdBytes })
  }
  blocks.symlink('target')
  const outcomes = new Set()
  const check = (block) => {
    let node: ReturnType<typeof readNode>
    try {
      node = readNode(linkOf(0, 0x70), block)
    } catch (error) {
      outcomes.add(error.name)
      return
    }
    outcomes.add(node.type)
    if (node.type !== 'file') return
    expect(node.size).toBe(node.parts.reduce((sum, { size }) => sum + size, node.data.length))
    expect(node.parts.filter(({ size }) => !(size >= 0))).toEqual([])
    if (node.data.length > 0) expect(node.data.buffer).toBe(block.buffer)
  }
  fc.assert(fc.property(mutationsOf([...blocks.values()]), check), SEED)
  expect([...outcomes].sort()).toEqual(['BadContentError', 'directory', 'file', 'symlink'])
})

test('a damaged response never gives other bytes under a block id', () => {
  const data = noise(30)
  const id = blockIdOf(data)
  const output = writer()
    .uint32(0x1a)
    .fork()
    .uint32(0x0a)
    .bytes(Buffer.of(1, 0x55, 0x12, 32))
  output.uint32(0x12).bytes(data).ldelim()
  output
    .uint32(0x22)
    .fork()
    .uint32(0x0a)
    .bytes(cidOf(linkOf(1)).bytes)
    .uint32(0x10)
    .bool(true)
    .ldelim()
  let whole = 0
  const check = (message) => {
    const blocks = []
    try {
      readResponse(message, { onBlock: (...block) => blocks.push(block), onLacking() {} })
    } catch (error) {
      expect(error).toBeInstanceOf(Error)
    }
    for (const [given, bytes] of blocks) {
      if (given === id) whole++
      if (given?.startsWith('1220')) expect(given).toBe(blockIdOf(bytes))
    }
  }
  fc.assert(fc.property(mutationsOf([output.finish()]), check), SEED)
  expect(whole).toBeGreaterThan(100)
})

test('messages come out the same however the stream is cut, and one over 4 MiB is refused', () => {
  const check = (messages, step) => {
    const stream = Buffer.concat(
      messages.map((each) => lengthPrefixed.encode.single(each).subarray()),
    )
    const read = []
    const splitter = new MessageSplitter((message) => read.push(Uint8Array.from(message)))
    for (let at = 0; at < stream.length; at += step) splitter.push(stream.subarray(at, at + step))
    expect(read).toEqual(messages)
  }
  const messages = fc.array(fc.uint8Array({ maxLength: 300, size: 'max' }))
  fc.assert(fc.property(messages, fc.integer({ min: 1, max: 400 }), check), {
    ...SEED,
    numRuns: 300,
  })
  for (const length of [Buffer.of(0x81, 0x80, 0x80, 0x02), Buffer.alloc(5, 0x80)]) {
    expect(() => new MessageSplitter(() => {}).push(length)).toThrow('over 4 MiB')
  }
})

test('every block arrives once, whatever the other holders do, if one is honest', () => {
  const conduct = fc.constantFrom('silent', 'lacking', 'slow', 'leaving')
  const check = (others, blockCount) => {
    let nowMs = 1
    const dispatcher = new Dispatcher(() => nowMs)
    const peers = [...others, 'honest'].map((kind) => ({ kind, owed: new Set() }))
    for (const index of peers.keys()) dispatcher.addHolder(`${index}`)
    const arrived = []
    for (let n = 0; n < blockCount; n++) {
      dispatcher.request({
        link: linkOf(n),
        bytes: 500_000,
        path: '',
        onBlock: () => arrived.push(n),
      })
    }
    // The honest one alone needs 6 s for the most blocks.
    for (; nowMs < 12_000; nowMs += 100) {
      dispatcher.tick()
      for (const [peer, entries] of dispatcher.dispatch()) {
        for (const { cid, cancel } of decodeRequest(encodeWants(entries)).entries) {
          peers[peer].owed[cancel ? 'delete' : 'add'](Buffer.from(cid).toString('hex', 2))
        }
      }
      for (const [index, { kind, owed }] of peers.entries()) {
        const [id] = owed
        if (id === undefined || kind === 'silent' || (kind === 'slow' && nowMs % 3000 !== 1))
          continue
        owed.delete(id)
        dispatcher.heard(`${index}`)
        if (kind === 'leaving') dispatcher.removeHolder(`${index}`)
        else if (kind === 'lacking') dispatcher.lacks(`${index}`, id)
        else expect(dispatcher.delivered(`${index}`, id, new Uint8Array())).not.toBe('false')
      }
    }
    expect(arrived.toSorted((a, b) => a - b)).toEqual([...Array(blockCount).keys()])
    expect(dispatcher.room).toBe(new Dispatcher(() => 0).room)
  }
  fc.assert(fc.property(fc.array(conduct, { maxLength: 4 }), fc.nat(60), check), {
    ...SEED,
    numRuns: 100,
  })
})

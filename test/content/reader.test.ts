import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { balanced, trickle } from 'ipfs-unixfs-importer/layout'
import { expect, test } from 'vitest'
import { getContent } from '../../src/apps/index.js'
import { linkTo } from '../../src/content/unixfs/read-node.js'
import { findPath, nodesFrom, readDirectory, readRange } from '../../src/content/unixfs/reader.js'
import { Blocks, startHolder } from '../support/content.js'
import { startTestnet } from '../support/dht.js'
import { seededRandom } from '../support/random.js'
import { noise } from '../support/snapshot.js'
import { temporaryFolder } from '../support/temporary-folder.js'

function readerOf(blocks) {
  const loaded = []
  const load = nodesFrom(async ({ id }) => loaded.push(id) && blocks.get(id))
  const open = async (root, ...names) => load(await findPath(load, linkTo(root), names), '')
  async function read(file, range) {
    const chunks = []
    for await (const chunk of readRange(load, file, 'file', range)) chunks.push(chunk)
    return Buffer.concat(chunks)
  }
  return { loaded, load, open, read }
}

const repeat = (times, wrap, start) => Array.from({ length: times }).reduce(wrap, start)

test.each([
  ['balanced', { layout: balanced({ maxChildrenPerNode: 4 }) }],
  ['trickle', { layout: trickle({ maxChildrenPerNode: 3 }), rawLeaves: false }],
])('any range of a %s file is read, from the blocks that it needs', async (_, options) => {
  const [blocks, data, random] = [new Blocks(), noise(20_050), seededRandom(1)]
  const chunker = fixedSize({ chunkSize: 100 })
  const root = await blocks.import({ 'a/file': data }, { chunker, ...options })
  const { loaded, open, read } = readerOf(blocks)
  const file = await open(root, 'a', 'file')
  expect(await read(file)).toEqual(data)
  for (let round = 0; round < 100; round++) {
    const start = Math.floor(random() * 20_100)
    const end = start + Math.floor(random() * 200)
    loaded.length = 0
    expect(await read(file, { start, end })).toEqual(data.subarray(start, end))
    expect(loaded.length).toBeLessThan(12)
  }
})

test("a node's own data comes before its parts, and a part of another size is refused", async () => {
  const blocks = new Blocks()
  const { open, read } = readerOf(blocks)
  const body = { type: 'file', data: Buffer.from('abc'), blockSizes: [3n] }
  const mixed = await open(blocks.node(body, [['', blocks.raw('def')]]))
  expect(`${await read(mixed, { start: 2, end: 5 })}`).toBe('cde')
  const short = await open(blocks.file([[blocks.raw('x'), 2]]))
  await expect(read(short)).rejects.toThrow('Refusing "file": a part of the file has 1 bytes')
})

test('a sharded folder is listed, and a name in it is found by its hash', async () => {
  const blocks = new Blocks()
  const names = Array.from({ length: 300 }, (_, n) => `${n}`)
  const files = Object.fromEntries(names.map((name) => [name, name]))
  const root = await blocks.import(files, { shardSplitThresholdBytes: 1, shardFanoutBits: 4 })
  const { loaded, load, open, read } = readerOf(blocks)
  expect(`${await read(await open(root, '123'))}`).toBe('123')
  expect(loaded.length).toBeLessThan(7)
  expect(await findPath(load, linkTo(root), ['123', 'below'])).toBeUndefined()
  const listed = []
  await readDirectory(load, await open(root), '', ({ entries }) => listed.push(...entries))
  expect(listed.map(({ name }) => name).sort()).toEqual(names.sort())
})

test('a few blocks that unfold into millions are refused, by the reader and by get', async () => {
  const blocks = new Blocks()
  const shard = (links) => blocks.node({ type: 'hamt-sharded-directory', fanout: 256n }, links)
  const slots = Array.from({ length: 256 }, (_, n) => n.toString(16).padStart(2, '0'))
  const shards = repeat(7, (below) => shard(slots.map((slot) => [slot, below])), shard([]))
  const doubled = (part) => [blocks.file([part, part]), 2 * part[1]]
  const [parts] = repeat(24, doubled, [blocks.raw('x'), 1])
  const [emptyParts] = repeat(40, doubled, [blocks.raw(''), 0])
  const { open, read } = readerOf(blocks)
  await expect(read(await open(parts))).rejects.toThrow('more than 4,000,000 blocks')

  const { address } = await startHolder(await startTestnet(1), blocks)
  const top = temporaryFolder()
  for (const [cid, message] of [
    [shards, 'the same shard twice'],
    [parts, 'more than 4,000,000 blocks'],
    [emptyParts, 'more than 4,000,000 blocks'],
  ]) {
    const root = blocks.directory({ a: cid })
    const getting = getContent(`${root}`, { dir: join(top, 'out'), peers: [address] })
    await expect(getting).rejects.toThrow(message)
    expect(readdirSync(top)).toEqual([])
  }
})

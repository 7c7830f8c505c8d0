import { buffer } from 'node:stream/consumers'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { expect, onTestFinished, test, vi } from 'vitest'
import { listContent, readContent } from '../../src/apps/index.js'
import { OnDemandBlocks } from '../../src/files/sync/on-demand.js'
import { idOf } from '../support/content.js'
import { eventually } from '../support/dht.js'
import { startOrigin } from '../support/mirrors.js'
import { noise } from '../support/snapshot.js'
import { skippingClock } from '../support/time-limits.js'

const LARGE = noise(20_000)

async function setUp() {
  const origin = await startOrigin()
  const { blocks, holder } = origin
  const chunker = fixedSize({ chunkSize: 1000 })
  const entries = {
    small: blocks.raw('hello'),
    large: await blocks.import({ LARGE }, { chunker, wrapWithDirectory: false }),
    link: blocks.symlink('small'),
    empty: blocks.raw(''),
    sub: blocks.directory({ deep: blocks.raw('deep') }),
  }
  await origin.publish(blocks.directory(entries))
  const cat = (path, options?) => buffer(readContent(`${holder.address}/${path}`, options))
  return { ...origin, entries, cat }
}

test('a listing has names, kinds and sizes, and fetches no data of a file', async () => {
  const { holder, entries } = await setUp()
  const entry = (name, fields) => ({ name, ...fields, cid: `${entries[name]}` })
  expect(await listContent(holder.address)).toEqual([
    entry('empty', { kind: 'file', size: 0 }),
    entry('large', { kind: 'file', size: 20_000 }),
    entry('link', { kind: 'symlink', target: 'small' }),
    entry('small', { kind: 'file', size: 5 }),
    entry('sub', { kind: 'directory' }),
  ])
  expect(holder.served).toHaveLength(4)
  expect(await listContent(`${holder.address}/sub/deep`)).toMatchObject([{ name: 'deep', size: 4 }])
})

test('a sharded folder is listed whole and in order, by its CID', async () => {
  const { blocks, holder, peers } = await startOrigin()
  const names = Array.from({ length: 300 }, (_, index) => `f${index}`)
  const files = Object.fromEntries(names.map((name) => [name, name]))
  const root = await blocks.import(files, { shardSplitThresholdBytes: 100 })
  await holder.node.contentRouting.provide(root)
  expect((await listContent(`${root}`, { peers })).map(({ name }) => name)).toEqual(names.sort())
})

test('a range includes both ends, and fetches only its blocks', async () => {
  const { holder, cat } = await setUp()
  const part = (range) => cat('large', { range })
  expect(await part({ start: 9_999, end: 10_000 })).toEqual(LARGE.subarray(9_999, 10_001))
  expect(holder.served).toHaveLength(4)
  expect(await part({ start: 19_990, end: 99_999 })).toEqual(LARGE.subarray(19_990))
  expect(await part({ last: 1_500 })).toEqual(LARGE.subarray(-1_500))
  expect(await part(undefined)).toEqual(LARGE)
  expect(await cat('empty')).toHaveLength(0)
  await expect(part({ start: 20_000 })).rejects.toThrow(RangeError)
  for (const range of [{ start: 2, end: 1 }, { start: -1 }, { start: 0.5 }, { last: 0 }, {}])
    await expect(part(range)).rejects.toMatchObject({ name: 'InvalidOptionsError' })
})

test('what is no file, or cannot be had, is an error that names it', async () => {
  const { blocks, entries, cat } = await setUp()
  await expect(cat('sub')).rejects.toThrow('"sub" is a folder')
  await expect(cat('link')).rejects.toThrow('is a link to "small"')
  await expect(cat('sub/none')).rejects.toThrow('has no "sub/none"')
  blocks.delete(idOf(entries.small))
  const [outwait, fetch] = [skippingClock(), vi.spyOn(OnDemandBlocks.prototype, 'fetch')]
  onTestFinished(() => fetch.mockRestore())
  const outcome = cat('small', { timeoutMs: 30_000 }).catch((error) => error)
  await eventually(() => fetch.mock.lastCall?.[0].id).toBe(idOf(entries.small))
  expect((await outwait(outcome)).message).toContain('a block of "small" within 30 s')
})

test('a path through a link is refused with the name of the link', async () => {
  const { cat } = await setUp()
  await expect(cat('link/a.txt')).rejects.toThrow(
    '"link" is a symbolic link, which is not followed',
  )
})

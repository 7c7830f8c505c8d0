import { readFileSync } from 'node:fs'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { expect, onTestFinished, test, vi } from 'vitest'
import { getContent } from '../../../src/apps/index.js'
import { mirrorVerdict } from '../../../src/apps/mirror/verdict.js'
import { Comparison } from '../../../src/files/sync/comparison.js'
import { HoldUp } from '../../../src/files/sync/holding-back.js'
import { TimeLimit } from '../../../src/files/sync/time-limit.js'
import { Blocks, idOf, startHolder } from '../../support/content.js'
import { eventually } from '../../support/dht.js'
import { writeFiles } from '../../support/files.js'
import { startMirror, startOrigin } from '../../support/mirrors.js'
import { noise, snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'

/** Content that no holder has. */
const lost = new Blocks()
const pathsOf = ({ entries }) => entries.map(({ path }) => path).sort()

/** Lets the time of patience pass fifty times as fast. Gives the answers so far. */
function hurry(prototype: object = HoldUp.prototype, method = 'isOver') {
  const real = prototype[method]
  const spy = vi.spyOn(prototype, method).mockImplementation(function (...facts) {
    const clock = vi.spyOn(performance, 'now').mockReturnValue(Date.now() * 50)
    try {
      return real.apply(this, facts)
    } finally {
      clock.mockRestore()
    }
  })
  onTestFinished(() => spy.mockRestore())
  return () => spy.mock.results.map(({ value }) => value)
}

test('a new mirror leaves out a file or folder that the origin lacks, and takes it when it comes', async () => {
  hurry()
  const { blocks, publish, mirror } = await startOrigin()
  const away = { file: lost.raw('file'), disk: lost.directory({ a: lost.raw('a') }) }
  const root = await publish(blocks.directory({ quiet: blocks.raw('quiet'), ...away }))
  const { dir, next, all, running } = await mirror()
  expect(pathsOf((await next('held-back', root)).missing)).toEqual(['disk', 'file'])
  expect(snapshot(dir, { own: false })).toEqual({ quiet: 'quiet' })
  expect(all('mirrored')).toEqual([])
  await eventually(() => mirrorVerdict(running.status())).toMatchObject({
    level: 'bad',
    headline: 'Behind: 2 entries are held back',
    detail: expect.stringContaining('"disk"'),
  })
  for (const [id, block] of lost) blocks.set(id, block)
  await next('mirrored', root)
  expect(snapshot(dir)).toEqual({ quiet: 'quiet', file: 'file', 'disk/a': 'a' })
  expect(running.status().update).toMatchObject({ state: 'in-step', heldBack: undefined })
})

test('what is held back keeps its last whole state, while every other change is made', async () => {
  hurry()
  const { blocks, publish, mirror } = await startOrigin()
  const old = { busy: 'old', 'was-folder/a': 'old', 'disk/a': 'old', edited: '1', deleted: 'gone' }
  const first = await publish(await blocks.import(old))
  const { dir, next, all, running } = await mirror()
  await next('mirrored', first)
  const { deleted, ...kept } = old
  for (const edited of ['2', '3']) {
    const root = blocks.directory({
      busy: lost.raw(`busy ${edited}`),
      'was-folder': lost.raw('now a file'),
      disk: lost.directory({ b: lost.raw('b') }),
      edited: blocks.raw(edited),
    })
    const { missing } = await next('held-back', await publish(root))
    expect(pathsOf(missing)).toEqual(['busy', 'disk', 'was-folder'])
    expect(snapshot(dir, { own: false })).toEqual({ ...kept, edited })
  }
  expect([running.inspect(first), running.inspect(blocks.raw(deleted))]).toEqual([
    undefined,
    undefined,
  ])
  expect(all('set-aside')).toEqual([])

  // The user's changes are still undone.
  writeFiles(dir, { edited: 'mine' })
  expect(readFileSync((await next('set-aside')).to, 'utf8')).toBe('mine')
  expect(snapshot(dir, { own: false })).toEqual({ ...kept, edited: '3' })
})

test('the names in a missing shard are not taken for deleted', async () => {
  hurry()
  const { blocks, publish, mirror } = await startOrigin()
  const shard = (from, links) => from.node({ type: 'hamt-sharded-directory', fanout: 256n }, links)
  const version = (from, text) =>
    shard(blocks, [
      ['00', shard(from, [['00hidden', blocks.raw(text)]])],
      ['01seen', blocks.raw(text)],
    ])
  const { dir, next } = await mirror()
  await next('mirrored', await publish(version(blocks, '1')))
  await next('held-back', await publish(version(lost, '2')))
  expect(snapshot(dir, { own: false })).toEqual({ hidden: '1', seen: '2' })
})

test('what has come of a large busy file is not fetched again for its next state', async () => {
  hurry()
  const { blocks, holder, publish, mirror } = await startOrigin()
  const start = blocks.raw(noise(10_000))
  const { next } = await mirror()
  for (const end of ['1', '2', '3']) {
    const parts = [
      [start, 10_000],
      [lost.raw(end), 1],
    ]
    await next('held-back', await publish(blocks.directory({ log: blocks.file(parts) })))
  }
  expect(holder.served.filter((id) => id === idOf(start))).toHaveLength(1)
})

test('a whole version is not broken up because the origin went down during the next', async () => {
  const answers = hurry()
  const { testnet, blocks, holder, publish, peers } = await startOrigin()
  const other = await startHolder(testnet, blocks)
  const { dir, next, running } = await startMirror(holder.address, {
    peers: [...peers, other.address],
  })
  await next('mirrored', await publish(await blocks.import({ page: 'old', style: 'old' })))
  holder.read = () => new Promise(() => {})
  const root = await publish(
    blocks.directory({ page: blocks.raw('new'), script: lost.raw('new!') }),
  )
  await next('fetching', root)
  void holder.node.stop()
  await eventually(() => answers().length).toBeGreaterThan(5)
  expect(answers()).not.toContain(true)
  expect(snapshot(dir, { own: false })).toEqual({ page: 'old', style: 'old' })
  expect(running.status().update.heldBack).toBeUndefined()
})

test('an edit is fetched at once, though the folder takes longer to check than the edit lasts', async () => {
  const { blocks, holder, publish, mirror } = await startOrigin()
  const { dir, next } = await mirror()
  const layout = { chunker: fixedSize({ chunkSize: 4 }), shardSplitThresholdBytes: 1 }
  await next('mirrored', await publish(await blocks.import({ 'sub/edited': 'one' }, layout)))
  const { changes } = Comparison.prototype
  const checked = Promise.withResolvers()
  const spy = vi.spyOn(Comparison.prototype, 'changes').mockImplementation(async function (top) {
    await checked.promise
    return changes.call(this, top)
  })
  onTestFinished(() => spy.mockRestore())
  const files = { 'sub/edited': 'the second' }
  const root = await publish(await blocks.import(files, layout))
  await eventually(() => holder.served)
    .toContain(idOf(blocks.raw('nd')))
    .finally(checked.resolve)
  blocks.clear()
  await next('mirrored', root)
  expect(snapshot(dir)).toEqual(summaries(files))
})

test('get places the quiet files and fails, though each version brings new blocks', async () => {
  hurry()
  hurry(TimeLimit.prototype, 'noteHeldBack')
  const { blocks, holder, publish } = await startOrigin()
  let edits = 0
  const edit = () =>
    publish(blocks.directory({ quiet: blocks.raw('quiet'), busy: lost.raw(`edit ${edits++}`) }))
  await edit()
  const [dir, types] = [temporaryFolder(), []]
  const onEvent = ({ type }) => {
    types.push(type)
    if (type === 'progress') void edit()
  }
  await expect(getContent(holder.address, { dir, onEvent })).rejects.toMatchObject({
    name: 'MissingBlocksError',
    message: expect.stringMatching(/"busy".*keeps changing/),
  })
  expect(types.filter((type) => type === 'held-back')).toHaveLength(1)
  expect(snapshot(dir, { own: false })).toEqual({ quiet: 'quiet' })

  await publish(blocks.directory({ quiet: blocks.raw('later'), busy: blocks.raw('at rest') }))
  await getContent(holder.address, { dir })
  expect(snapshot(dir)).toEqual({ quiet: 'later', busy: 'at rest' })
})

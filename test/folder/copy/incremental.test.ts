import { createHash } from 'node:crypto'
import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { SetAside } from '../../../src/apps/mirror/set-aside.js'
import { linkTo, readNode } from '../../../src/content/unixfs/read-node.js'
import { DIRECT } from '../../../src/files/io/disk.js'
import { FolderCopy } from '../../../src/files/sync/folder-copy.js'
import { openStateDatastore } from '../../../src/stores/state-datastore.js'
import { Blocks } from '../../support/content.js'
import { startOrigin } from '../../support/mirrors.js'
import { seededRandom } from '../../support/random.js'
import { snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'

const { signal } = new AbortController()
const SHARD = { type: 'hamt-sharded-directory', fanout: 256n, hashType: 0x22n }

async function all(source) {
  const items = []
  for await (const item of source) items.push(item)
  return items
}

/** It uses four slots, so that a few names make several levels. */
function shardOf(blocks, links, level = 0) {
  const slotOf = ([name]) => createHash('sha256').update(name).digest()[level] % 4
  const slots = [0, 1, 2, 3].flatMap((slot) => {
    const inSlot = links.filter((link) => slotOf(link) === slot)
    if (inSlot.length > 1) return [[`0${slot}`, shardOf(blocks, inSlot, level + 1)]]
    return inSlot.map(([name, cid]) => [`0${slot}${name}`, cid])
  })
  return blocks.node(SHARD, slots)
}

function fileOf(blocks, { text, mode, isLink }) {
  if (isLink) return blocks.symlink(`to-${text}`)
  if (text.length <= 4)
    return mode ? blocks.node({ type: 'file', data: Buffer.from(text), mode }) : blocks.raw(text)
  const pieces = [text.slice(0, 4), text.slice(4)]
  const options = { type: 'file', mode, blockSizes: pieces.map(({ length }) => BigInt(length)) }
  return blocks.node(
    options,
    pieces.map((piece) => ['', blocks.raw(piece)]),
  )
}

function folderOf(blocks, files, prefix = '') {
  const inside = [...files.keys()].filter((path) => path.startsWith(prefix))
  const names = new Set(inside.map((path) => path.slice(prefix.length).split('/')[0]))
  const links = [...names].sort().map((name) => {
    const file = files.get(prefix + name)
    return [name, file ? fileOf(blocks, file) : folderOf(blocks, files, `${prefix}${name}/`)]
  })
  return links.length > 6 ? shardOf(blocks, links) : blocks.directory(links)
}

/** `files` gives `{ text, mode, isLink }` by path. */
const versionOf = (blocks, files) => ({ root: folderOf(blocks, files), path: [], name: 'content' })

function idsBelow(blocks, link): string[] {
  const { parts = [], entries = [], shards = [] } = readNode(link, blocks.get(link.id))
  const below = [...parts, ...entries, ...shards].flatMap((each) => idsBelow(blocks, each.link))
  return [...new Set([link.id, ...below])].sort()
}

/** A mirror's copy, which gets `blocks` without a network. */
async function openCopy(blocks, ignores?) {
  const [folder, stateDir] = [temporaryFolder(), temporaryFolder()]
  const store = await openStateDatastore(stateDir)
  const setAside = new SetAside(folder, stateDir, () => {})
  const copy = new FolderCopy({
    folder,
    stagingPath: join(folder, '.softstate-parts'),
    store,
    ignores,
    life: { emit() {}, defer() {} },
    setAside: setAside.shelve,
  })
  onTestFinished(() => store.close())
  copy.fetcher.request = ({ link, onBlock }) => void setImmediate(onBlock, blocks.get(link.id))
  const announced = new Set()
  copy.holdings.onChange = (added, evicted) => {
    for (const id of added) announced.add(id)
    for (const id of evicted) announced.delete(id)
  }
  await copy.recover(signal)
  async function update(version, options = {}) {
    const synced = await copy.sync(version, { signal, ...options })
    await copy.prune(signal)
    return synced
  }
  async function state() {
    const placed = await all(copy.records.allPlaced())
    const held = [...copy.holdings.ids()].sort()
    return {
      files: snapshot(folder, { own: false }),
      placed: placed.map(([path, { forms }]) => [
        path,
        forms[0],
        fs.lstatSync(join(folder, path)).mode,
      ]),
      frames: await all(copy.records.frameIds()),
      held,
      readable: held.filter((id) => copy.holdings.read(id) !== undefined),
      announced: [...announced].sort(),
    }
  }
  return { folder, copy, update, state }
}

const SEEDS = Array.from({ length: Number(process.env.SEEDS ?? 4) }, (_, seed) => seed)

test.each(SEEDS)('updates leave what a first copy leaves, seed %i', async (seed) => {
  const random = seededRandom(seed)
  const pick = (items) => items[Math.floor(random() * items.length)]
  const newPath = () => pick(['', '', 'a/', 'a/b/', 'c/']) + pick([...'abcdefghi'])
  // Few pieces, so that files share blocks, and many are equal.
  const newText = () => pick(['', 'aaaa', 'bbbb']) + pick(['', 'aaaa', 'cc', `${random()}`])
  const isWithin = (path, top) => `${path}/`.startsWith(`${top}/`)
  const files = new Map()
  function put(path, file) {
    for (const other of files.keys())
      if (isWithin(other, path) || isWithin(path, other)) files.delete(other)
    files.set(path, file)
  }
  const add = (path) =>
    put(path, { text: newText(), mode: pick([undefined, 0o755, 0o600]), isLink: random() < 0.1 })
  const edits = [
    () => add(newPath()),
    () => add(newPath()),
    (path) => add(path),
    (path) => files.size > 1 && files.delete(path),
    (path) => put(path, { ...files.get(path), mode: 0o700 }),
    (path, file = files.get(path)) => files.delete(path) && put(newPath(), file),
    (path) => put(newPath(), files.get(path)),
    () => {
      const [from, to] = [pick(['a/b/', 'c/', 'e/']), pick(['c/', 'e/', 'a/f/'])]
      for (const [path, file] of [...files])
        if (path.startsWith(from) && files.delete(path)) put(to + path.slice(from.length), file)
    },
  ]
  for (let count = 0; count < 20; count++) add(`${pick(['', 'a/', 'a/b/'])}file-${count}`)

  const blocks = new Blocks()
  const ignores = seed % 4 === 3 ? (path) => /(^|\/)(d|file-1)$/.test(path) : undefined
  const quick = await openCopy(blocks, ignores)
  const written = []
  for (let step = 0; step < 10; step++) {
    const before = [...files.keys()].filter((path) => !ignores?.(path) && !files.get(path).isLink)
    let path = ''
    for (let count = pick([1, 1, 2, 5]); count > 0; count--) {
      path = pick([...files.keys()])
      pick(edits)(path)
    }
    const version = versionOf(blocks, files)
    if (step > 0 && random() < 0.25) {
      // A newer version takes over at the last moment.
      const attempt = new AbortController()
      const beforeSwap = async () => attempt.abort() ?? attempt.signal.throwIfAborted()
      const given = versionOf(blocks, new Map([...files, ['dropped', { text: newText() }]]))
      await expect(quick.copy.sync(given, { signal: attempt.signal, beforeSwap })).rejects.toThrow()
    }
    const isMeddled = step > 0 && random() < 0.4
    if (isMeddled) {
      const target = before.includes(path) && random() < 0.5 ? path : pick(before)
      const [way, text] = [pick(['edit', 'add', 'delete', 'delete folder']), `mine ${step}`]
      const at = join(quick.folder, target)
      if (way === 'edit' || way === 'add') fs.writeFileSync(way === 'add' ? `${at}~` : at, text)
      else if (way === 'delete' || !target.includes('/')) fs.rmSync(at)
      else fs.rmSync(dirname(at), { recursive: true })
      if (way === 'edit' || way === 'add') written.push(text)
    }
    const fresh = await openCopy(blocks, ignores)
    expect(await quick.update(version)).toEqual(await fresh.update(version))
    const ids = idsBelow(blocks, linkTo(version.root))
    expect(ids).toEqual(expect.arrayContaining([...quick.copy.holdings.ids()]))
    if (isMeddled && !(await quick.copy.isIntact(signal))) {
      await quick.copy.recover(signal)
      await quick.update(version)
    }

    const state = await quick.state()
    expect(state).toEqual(await fresh.state())
    expect(Object.values(snapshot(quick.folder))).toEqual(expect.arrayContaining(written))
    if (ignores) continue
    const texts = Object.fromEntries(
      [...files].map(([path, { text, isLink }]) => [path, isLink ? `-> to-${text}` : text]),
    )
    expect(state).toMatchObject({ readable: ids, announced: ids })
    expect(state.files).toEqual(summaries(texts))
  }
})

// A move has two paths, and each is looked at before the fetch and after it.
test.each([
  ['a tree', (index) => `${index % 5}/${index % 3}/${index}`, 12],
  ['a sharded folder', (index) => `${index}`, 4],
])('an update of %s looks only at what differs', async (_, pathOf, mostLooks) => {
  const blocks = new Blocks()
  const files = new Map(Array.from({ length: 90 }, (_, at) => [pathOf(at), { text: `${at}` }]))
  const { copy, update } = await openCopy(blocks)
  await update(versionOf(blocks, files))
  const spies = [
    vi.spyOn(DIRECT, 'lstat'),
    vi.spyOn(copy.holdings, 'node'),
    vi.spyOn(copy.records, 'placed'),
  ]
  onTestFinished(() => void vi.restoreAllMocks())
  for (const edit of [
    () => files.set(pathOf(1), { text: 'new' }),
    () => files.set(pathOf(100), { text: 'more' }),
    () => files.delete(pathOf(2)),
    () => files.set(pathOf(101), files.get(pathOf(3))).delete(pathOf(3)),
  ]) {
    edit()
    const version = versionOf(blocks, files)
    vi.clearAllMocks()
    await update(version)
    const [looks, nodes, records] = spies.map(({ mock }) => mock.calls.length)
    expect(looks).toBeLessThanOrEqual(mostLooks)
    expect(Math.max(nodes, records)).toBeLessThan(20)
  }
})

test('a name is refused that a shard of the previous version has already', async () => {
  const blocks = new Blocks()
  const shard = (links) => blocks.node(SHARD, links)
  const kept = ['00', shard([['00twice', blocks.raw('one')]])]
  const { update } = await openCopy(blocks)
  const version = (...links) => ({ root: shard(links), path: [], name: 'content' })
  await update(version(kept))
  await expect(update(version(kept, ['01twice', blocks.raw('two')]))).rejects.toThrow('twice')
})

test('an update fills a folder that was emptied or deleted since the last look', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const filesOf = (edited) => ({ 'sub/kept': 'same', edited })
  await publish(await blocks.import(filesOf('first')))
  const { dir, next, all } = await mirror()
  await next('mirrored')
  for (const gone of ['sub', '.']) {
    fs.rmSync(join(dir, gone), { recursive: true })
    await next('mirrored', await publish(await blocks.import(filesOf(gone))))
    expect(snapshot(dir, { own: false })).toEqual(filesOf(gone))
  }
  expect(all('update-failed')).toEqual([])
})

import * as fs from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'
import { expect, onTestFinished, test, vi } from 'vitest'
import { cidOf } from '../../src/content/unixfs/block.js'
import { LastVersion } from '../../src/files/scan/last-version.js'
import { MountPoints } from '../../src/files/scan/mount-points.js'
import { writeFiles } from '../support/files.js'
import { serveMadeUpShare } from '../support/share-status.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followPath, idOf, importFolder } from './support.js'

const FILES = { open: 'open', file: 'file', 'dir/a': 'a', 'dir/deep/b': 'b' }

/** No mode stops root, so the test runs as another user. */
function setUp(files = FILES) {
  const top = temporaryFolder()
  const user = process.geteuid()
  if (user === 0) {
    fs.chownSync(top, 65_534, 65_534)
    process.seteuid(65_534)
  }
  const path = writeFiles(join(top, 'site'), files)
  const shut = new Set()
  onTestFinished(() => {
    process.seteuid(user)
    for (const name of shut) if (fs.existsSync(join(path, name))) chmod(name, 0o755)
  })
  function chmod(name, mode) {
    shut.add(name)
    fs.chmodSync(join(path, name), mode)
  }
  const store = new MemoryDatastore()
  async function runOnce(options) {
    const run = await importFolder(path, { store, ...options })
    await run.folder.stop()
    return run
  }
  return { path, store, chmod, runOnce }
}

async function listingsIn(store) {
  let count = 0
  for await (const _ of store.queryKeys({ prefix: '/softstate/last-version/listings/' })) count++
  return count
}

test('what becomes unreadable keeps its link and is not served, while other changes go out', async () => {
  const { path, chmod } = setUp()
  const { folder, changes, unreadable } = await followPath(path)
  const { root } = folder
  const links = ['file', 'dir'].map((name) => folder.cidAt(name))
  chmod('file', 0)
  chmod('dir', 0)
  await eventually(() => unreadable.sort()).toEqual([
    'dir: permission denied',
    'file: permission denied',
  ])
  expect(folder.root).toEqual(root)
  expect(changes.flatMap(({ evicted }) => evicted)).toContain(idOf('b'))

  writeFiles(path, { open: 'edited' })
  await eventually(() => folder.root).not.toEqual(root)
  expect(['file', 'dir'].map((name) => folder.cidAt(name))).toEqual(links)
  expect(await contentsOf(folder)).toEqual({
    open: 'edited',
    file: 'not served',
    dir: 'not served',
  })

  chmod('file', 0o644)
  chmod('dir', 0o755)
  await eventually(() => folder.unreadable.count).toBe(0)
  expect(changes.at(-1).added).toContain(idOf('b'))
  expect(await contentsOf(folder)).toMatchObject({ file: 'file', 'dir/deep/b': 'b' })
})

test('that holds across restarts, for what lies below too, and a return needs no hashing', async () => {
  const { path, chmod, runOnce } = setUp()
  const first = (await runOnce()).folder
  chmod('dir/deep', 0)
  chmod('dir', 0)
  writeFiles(path, { open: 'edited' })
  for (const _restart of [1, 2]) {
    const { folder, unreadable } = await runOnce()
    expect(unreadable).toEqual(['dir: permission denied'])
    expect(folder.cidAt('dir')).toEqual(first.cidAt('dir'))
  }
  chmod('dir', 0o755)
  const { folder } = await runOnce()
  expect(folder.unreadable.entries).toEqual([{ path: 'dir/deep', reason: 'permission denied' }])
  expect(folder.cidAt('dir')).toEqual(first.cidAt('dir'))
  chmod('dir/deep', 0o755)
  expect((await runOnce()).folder.progress).toMatchObject({ files: 4, hashedFiles: 0 })
})

test('an unreadable entry goes along with a renamed folder, running or stopped', async () => {
  const { path, store, chmod, runOnce } = setUp()
  const { folder, unreadable } = await followPath(path, { store })
  const deep = folder.cidAt('dir/deep')
  chmod('dir/deep', 0)
  await eventually(() => unreadable).toHaveLength(1)
  fs.renameSync(join(path, 'dir'), join(path, 'moved'))
  await eventually(() => folder.cidAt('moved/a')).toBeDefined()
  expect(folder.cidAt('moved/deep')).toEqual(deep)
  await folder.stop()

  fs.renameSync(join(path, 'moved'), join(path, 'dir'))
  fs.renameSync(join(path, 'dir/deep'), join(path, 'dir/shut'))
  expect((await runOnce()).folder.cidAt('dir/shut')).toEqual(deep)
  chmod('dir/shut', 0o755)
})

test('a folder that is emptied while it is shared is no version, unless that is allowed', async () => {
  const { path } = setUp({ a: 'a' })
  const [plain, allowed] = [await followPath(path), await followPath(path, { allowEmpty: true })]
  fs.rmSync(join(path, 'a'))
  await eventually(() => plain.faults).toEqual([expect.stringContaining('it is empty')])
  expect(plain.changes.map(({ root }) => root)).toEqual([undefined])
  await eventually(() => allowed.changes[0]?.root).toBeDefined()
  expect(allowed.folder.files).toBe(0)
})

test.each([
  [
    'a bare mount point',
    (path) => fs.readdirSync(path).map((name) => fs.rmSync(join(path, name), { recursive: true })),
  ],
  ['a shut folder', (_, chmod) => chmod('dir', 0)],
])('state with hashes and no listings, as 0.2.0 left it, waits for %s', async (_, takeAway) => {
  const { path, store, chmod, runOnce } = setUp()
  const lastRoot = (await runOnce()).folder.root
  for await (const key of store.queryKeys({ prefix: '/softstate/last-version/' })) store.delete(key)
  takeAway(join(path, 'dir'), chmod)
  for (const _restart of [1, 2]) {
    const { folder } = await runOnce({ lastRoot })
    expect([folder.root, folder.goneBecause]).toEqual([undefined, expect.stringContaining('"dir"')])
  }
  expect((await runOnce({ lastRoot, allowEmpty: true })).folder.files).toBe(2)
})

test('excluding or removing an unreadable entry deletes it, and one never shared is left out', async () => {
  const { path, store, chmod, runOnce } = setUp()
  await runOnce()
  writeFiles(path, { fresh: 'fresh' })
  for (const name of ['fresh', 'file', 'dir']) chmod(name, 0)
  const { folder, skipped } = await followPath(path, { store, exclude: ['dir'] })
  expect(skipped).toEqual(['fresh: permission denied'])
  expect(await contentsOf(folder)).toEqual({ open: 'open', file: 'not served' })
  fs.rmSync(join(path, 'file'))
  await eventually(() => contentsOf(folder)).toEqual({ open: 'open' })
  expect(folder.unreadable.count).toBe(0)
})

test('stored listings do not pile up while an entry is unreadable', async () => {
  const { path, store, chmod, runOnce } = setUp()
  await runOnce()
  chmod('dir', 0)
  for (const text of ['1', '2', '3']) {
    writeFiles(path, { open: text })
    await runOnce()
    expect(await listingsIn(store)).toBe(3)
  }
})

test('listings that cannot be saved are reported once, and saved later', async () => {
  const { path, store } = setUp()
  const { folder, faults } = await followPath(path, { store, pollIntervalMs: 20 })
  const full = vi.spyOn(store, 'batch').mockImplementation(() => {
    throw new Error('no room')
  })
  writeFiles(path, { 'new/c': 'c' })
  await eventually(() => full.mock.calls.length).toBeGreaterThan(4)
  expect(faults.filter((fault) => fault.startsWith('listings'))).toEqual(['listings: no room'])
  full.mockRestore()
  await eventually(() => listingsIn(store)).toBe(4)
  expect(folder.files).toBe(5)
})

test('a folder whose .ipfsignore cannot be read shares nothing new, and deletes nothing', async () => {
  const { path, chmod, runOnce } = setUp({
    'dir/.ipfsignore': 'secret',
    'dir/secret': 's',
    'dir/a': 'a',
  })
  const { root } = (await runOnce()).folder
  chmod('dir/.ipfsignore', 0)
  const { folder, unreadable } = await runOnce()
  expect(unreadable).toEqual(['dir: its .ipfsignore cannot be used: permission denied'])
  expect([folder.root, folder.blocks.size]).toEqual([root, 1])
  expect((await importFolder(path)).skipped).toEqual(unreadable)
})

test('a file is busy once readers have come too late for two of its states', async () => {
  const { path } = setUp({ hot: '0' })
  const { folder, busy } = await followPath(path)
  for (const [state, expected] of [
    [0, []],
    [1, ['hot']],
    [2, ['hot']],
  ]) {
    await eventually(() => folder.blocks.has(idOf(`${state}`))).toBe(true)
    writeFiles(path, { hot: `${state + 1}` })
    for (const _reader of [1, 2]) expect(await folder.read(idOf(`${state}`))).toBeUndefined()
    expect([busy, folder.busy]).toEqual([expected, expected])
  }
  const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 121_000)
  onTestFinished(() => clock.mockRestore())
  expect(folder.busy).toEqual([])
})

async function storeOfFixture() {
  const store = new MemoryDatastore()
  const url = new URL('../fixtures/last-version-v1/records.json', import.meta.url)
  for (const [key, hex] of Object.entries(JSON.parse(fs.readFileSync(url, 'utf8')))) {
    await store.put(new Key(key), Buffer.from(hex, 'hex'))
  }
  return store
}

test('a last version of format 1 is read', async () => {
  const last = new LastVersion(await storeOfFixture())
  await last.load()
  expect(last.hasFiles).toBe(true)
  expect((await last.linkAt('dir/deep/b')).id).toBe(idOf('b'))
  const { folder } = await importFolder(writeFiles(temporaryFolder(), FILES))
  expect(cidOf(await last.linkAt('dir'))).toEqual(folder.cidAt('dir'))
  expect([await last.linkAt('absent'), await last.linkAt('file/below')]).toEqual([
    undefined,
    undefined,
  ])
  expect(last.formerPaths.of('moved', '12 1700000000000000000')).toBe('dir')
})

test('mount points of format 1 are read', async () => {
  const mounts = new MountPoints()
  await mounts.restore(fileURLToPath(new URL('../fixtures/mount-points-v1', import.meta.url)))
  await expect(mounts.check('/usr', false)).rejects.toThrow('its disk is not mounted')
})

test('a last version of a newer format is refused', async () => {
  const store = await storeOfFixture()
  await store.put(new Key('/softstate/last-version/head'), Buffer.from('{"version":2}'))
  await expect(importFolder(temporaryFolder(), { store })).rejects.toThrow(/from a newer softstate/)
})

test('a verdict names what is unreadable, and what is busy', async () => {
  const { url, state } = await serveMadeUpShare()
  const verdict = async () => (await (await fetch(`${url}status.json`)).json()).verdict
  state.busy = ['db.sqlite']
  expect((await verdict()).detail).toContain('before readers can fetch it: db.sqlite')
  state.unreadable = { count: 2, entries: [{ path: 'dir', reason: 'permission denied' }] }
  expect(await verdict()).toMatchObject({
    level: 'bad',
    detail: expect.stringContaining('dir (permission denied), and 1 more'),
  })
})

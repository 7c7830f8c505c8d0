import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { hashFile, listDirectory } from '../../src/files/io/reading.js'
import { ChangeQueue } from '../../src/files/scan/change-queue.js'
import { Selection } from '../../src/files/scan/selection.js'
import { Watchers } from '../../src/files/scan/watchers.js'
import { writeFiles } from '../support/files.js'
import { seededRandom } from '../support/random.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followed, idOf, importFolder, MIB } from './support.js'

const watcherCount = () =>
  process.getActiveResourcesInfo().filter((k) => k === 'FSEventWrap').length

test('an edit hashes that file alone, and swaps its blocks', async () => {
  const { path, folder, changes } = await followed({ 'a/old': 'old', 'b/same': 'same' })
  writeFiles(path, { 'a/old': 'new' })
  await eventually(() => changes).toHaveLength(1)
  expect(folder.progress).toMatchObject({ files: 1, hashedFiles: 1 })
  expect(changes[0].added).toHaveLength(3)
  expect(changes[0].added).toContain(idOf('new'))
  expect(changes[0].evicted).toContain(idOf('old'))
  expect(await folder.read(idOf('old'))).toBeUndefined()
})

test('content stays held while any copy of it is left', async () => {
  const { path, folder, changes } = await followed({ a: 'twin', b: 'twin' })
  fs.rmSync(join(path, 'a'))
  expect(String(await folder.read(idOf('twin')))).toBe('twin')
  await eventually(() => changes).toHaveLength(1)
  expect(changes[0].evicted).not.toContain(idOf('twin'))
  fs.rmSync(join(path, 'b'))
  await eventually(() => changes[1]?.evicted).toContain(idOf('twin'))
})

test('a renamed folder is not hashed again, and is still watched', async () => {
  const { path, folder, changes } = await followed({ 'old/inner/file': 'text' })
  fs.renameSync(join(path, 'old'), join(path, 'new'))
  await eventually(() => changes).toHaveLength(1)
  expect(folder.progress.hashedFiles).toBe(0)
  writeFiles(path, { 'new/inner/file': 'edited' })
  await eventually(() => contentsOf(folder)).toHaveProperty(['new/inner/file'], 'edited')
})

test('one change in a sharded folder replaces only the blocks above it', async () => {
  const many = Array.from({ length: 1_200 }, (_, index) => [`${'n'.repeat(200)}${index}`, ''])
  const { path, folder, changes } = await followed(Object.fromEntries(many))
  writeFiles(path, { extra: 'extra' })
  await eventually(() => changes).toHaveLength(1)
  expect(folder.progress.files).toBe(1)
  expect(changes[0].added.length).toBeLessThanOrEqual(4)
  expect(folder.root).toEqual((await importFolder(path)).folder.root)

  for (const [name] of many.slice(10)) fs.rmSync(join(path, name))
  await eventually(() => folder.files).toBe(11)
  expect(folder.blocks.size).toBe(3)
})

test.each([1, 2, 3])('after random changes it equals a fresh import (seed %i)', async (seed) => {
  const random = seededRandom(seed)
  const pick = (items) => items[Math.floor(random() * items.length)]
  const watchersBefore = watcherCount()
  const { path, folder } = await followed({}, { allowEmpty: true })
  const somePath = () =>
    join(path, ...Array.from({ length: pick([1, 2, 2, 3]) }, () => pick(['a', 'b', 'c'])))
  const steps = [
    () => fs.writeFileSync(somePath(), pick(['', 'x', 'y', 'z'.repeat(MIB + 1)])),
    () => fs.mkdirSync(somePath(), { recursive: true }),
    () => fs.rmSync(somePath(), { recursive: true }),
    () => fs.renameSync(somePath(), somePath()),
    () => fs.symlinkSync('nowhere', somePath()),
  ]
  for (let round = 0; round < 5; round++) {
    for (let step = 0; step < 30; step++) {
      await Promise.resolve()
        .then(pick(steps))
        // Most random steps are impossible, such as writing to a folder.
        .catch((error) => expect(error.syscall).toBeDefined())
    }
    const fresh = (await importFolder(path)).folder
    await fresh.stop()
    await eventually(() => String(folder.root)).toBe(String(fresh.root))
    expect([...folder.blocks.ids()].sort()).toEqual([...fresh.blocks.ids()].sort())
    expect([folder.files, folder.bytes]).toEqual([fresh.files, fresh.bytes])
  }
  const folders = Object.values(await contentsOf(folder)).filter((content) => content === null)
  await eventually(watcherCount).toBeLessThanOrEqual(watchersBefore + folders.length + 1)
})

test('bytes that no longer match their hash are never served', async () => {
  const path = writeFiles(temporaryFolder(), { file: 'before' })
  const { folder } = await importFolder(path)
  writeFiles(path, { file: 'BEFORE' })
  expect(await folder.read(idOf('before'))).toBeUndefined()
})

test('a file or folder swapped for a link is not read through it', async () => {
  const outside = writeFiles(temporaryFolder(), { file: 'equal', secret: 'secret' })
  const path = writeFiles(temporaryFolder(), { file: 'equal', 'dir/file': 'equal' })
  const { folder } = await importFolder(path)
  fs.rmSync(join(path, 'file'))
  fs.symlinkSync(join(outside, 'file'), join(path, 'file'))
  fs.rmSync(join(path, 'dir'), { recursive: true })
  fs.symlinkSync(outside, join(path, 'dir'))
  fs.mkdirSync(join(outside, 'inner'))

  expect(await folder.read(idOf('equal'))).toBeUndefined()
  // As when the swap comes between a scan's look at a folder and its reading of what is inside.
  const options = { signal: new AbortController().signal, onBytes() {} }
  await expect(hashFile(join(path, 'dir/secret'), options)).rejects.toThrow('moved or replaced')
  await expect(listDirectory(join(path, 'dir/inner'))).rejects.toThrow('moved or replaced')
  void folder.follow()
  await eventually(() => contentsOf(folder)).toEqual({
    file: `-> ${outside}/file`,
    dir: `-> ${outside}`,
  })
})

test('a file that vanishes during the scan is reported, and the rest is shared', async () => {
  const path = writeFiles(temporaryFolder(), { kept: 'kept', fleeting: 'fleeting' })
  const spy = vi.spyOn(Selection.prototype, 'includes').mockImplementationOnce(() => {
    fs.rmSync(join(path, 'fleeting'))
    return true
  })
  const { folder, skipped } = await importFolder(path).finally(() => spy.mockRestore())
  expect(skipped).toEqual(['fleeting: it has vanished'])
  expect(await contentsOf(folder)).toEqual({ kept: 'kept' })
})

test('the rescan catches what no watcher reports', async ({ onTestFinished }) => {
  const spy = vi.spyOn(Watchers.prototype, 'watch').mockImplementation(() => {})
  onTestFinished(() => spy.mockRestore())
  const { path, folder } = await followed({ 'a/gone': 'gone' }, { rescanIntervalMs: 100 })
  fs.rmSync(join(path, 'a/gone'))
  writeFiles(path, { 'a/new': 'new' })
  await eventually(() => contentsOf(folder)).toEqual({ a: null, 'a/new': 'new' })
})

test('a flood of events turns into one scan of everything', async () => {
  const queue = new ChangeQueue(3_600_000, 0, () => false)
  for (let event = 0; event < 20_000; event++) queue.add(`file-${event}`)
  expect(await queue.take(0, new AbortController().signal)).toMatchObject({ changes: 'all' })
})

test('while the folder is away nothing is served, and its return needs no hashing', async () => {
  const { path, folder, faults } = await followed({ file: 'text' }, { pollIntervalMs: 20 })
  const { root } = folder
  const away = join(temporaryFolder(), 'away')
  fs.renameSync(path, away)
  await eventually(() => faults).toEqual(['folder: it has vanished'])
  expect(folder.blocks.size).toBe(0)
  fs.renameSync(away, path)
  await eventually(() => folder.root).toEqual(root)
  expect(folder.progress.hashedFiles).toBe(0)
})

test('a folder that a build deletes and makes again is still followed', async () => {
  const { path, folder } = await followed({ old: 'old' })
  fs.rmSync(path, { recursive: true })
  writeFiles(path, { built: 'first' })
  await eventually(() => contentsOf(folder)).toEqual({ built: 'first' })
  writeFiles(path, { built: 'second' })
  await eventually(() => contentsOf(folder)).toEqual({ built: 'second' })
})

test('a file that is saved anew while it is hashed is read again', async () => {
  const file = join(writeFiles(temporaryFolder(), { file: Buffer.alloc(2 * MIB) }), 'file')
  const onBytes = vi.fn().mockImplementationOnce(() => fs.writeFileSync(file, 'short'))
  const { chunks } = await hashFile(file, { signal: new AbortController().signal, onBytes })
  expect(chunks).toEqual([idOf('short')])
})

import * as fs from 'node:fs'
import { join } from 'node:path'
import { MemoryDatastore } from 'datastore-core/memory'
import { afterEach, expect, test, vi } from 'vitest'
import { outlastingShortages } from '../../src/apps/holder/holder.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followed, idOf, importFolder } from './support.js'

const { disk, failing } = vi.hoisted(() => {
  const disk = { fault: undefined, failures: 0 }
  const failing =
    (call, real) =>
    (path, ...rest) => {
      const { code, calls, pattern } = disk.fault ?? {}
      if (!calls?.includes(call) || !pattern.test(path)) return real(path, ...rest)
      disk.failures++
      throw Object.assign(new Error(code), { code })
    }
  return { disk, failing }
})

vi.mock('node:fs/promises', async (importOriginal) => {
  const real = await importOriginal()
  const faulty = ['open', 'lstat', 'readdir', 'realpath'].map((call) => [
    call,
    async (...args) => failing(call, real[call])(...args),
  ])
  return { ...real, ...Object.fromEntries(faulty) }
})

vi.mock('node:fs', async (importOriginal) => {
  const real = await importOriginal()
  return {
    ...real,
    openSync: failing('open', real.openSync),
    lstatSync: failing('lstat', real.lstatSync),
  }
})

const fail = (code, calls = ['open'], pattern = /./) =>
  Object.assign(disk, { fault: { code, calls, pattern }, failures: 0 })
const heal = () => void Object.assign(disk, { fault: undefined })
afterEach(heal)

test.each([
  ['EMFILE', 'open'],
  ['ENFILE', 'readdir'],
  ['ENOMEM', 'lstat'],
  ['EIO', 'open'],
  ['ESTALE', 'lstat'],
  ['EIO', 'realpath'],
])('%s from %s holds the version back, which then comes whole', async (code, call) => {
  const { path, folder, changes, skipped, faults } = await followed({ a: 'a', 'dir/b': 'b' })
  fail(code, [call])
  fs.renameSync(join(path, 'dir'), join(path, 'moved'))
  writeFiles(path, { a: 'edited' })
  await eventually(() => faults).toEqual([expect.stringMatching(`^delay: .*${code}`)])
  expect(folder.delayedBy).toContain(code)
  expect(changes).toEqual([])
  heal()
  await eventually(() => changes).toHaveLength(1)
  expect(await contentsOf(folder)).toEqual({ a: 'edited', moved: null, 'moved/b': 'b' })
  expect([skipped, folder.delayedBy]).toEqual([[], undefined])
})

test.each(['EMFILE', 'EIO'])('an import waits out %s', async (code) => {
  const path = writeFiles(temporaryFolder(), { good: 'good', bad: 'bad' })
  fail(code, ['open'], /bad$/)
  const importing = importFolder(path)
  await eventually(() => disk.failures).toBeGreaterThan(1)
  heal()
  expect((await importing).folder.files).toBe(2)
})

test('a file that keeps failing keeps its entry, holds up no other, and is tried again', async () => {
  const { path, folder, changes } = await followed({ good: 'good', bad: 'bad' })
  fail('EIO', ['open'], /bad$/)
  writeFiles(path, { good: 'good 2', bad: 'bad 2', 'new-bad': 'new' })
  await eventually(() => changes).toHaveLength(1)
  expect(folder.blocks.has(idOf('bad'))).toBe(true)
  expect(folder.leftOut).toEqual({ count: 1, entries: [{ path: 'new-bad', reason: 'EIO' }] })
  writeFiles(path, { good: 'good 3' })
  await eventually(() => folder.blocks.has(idOf('good 3'))).toBe(true)
  expect(folder.delayedBy).toMatch(/bad: EIO$/)
  heal()
  await eventually(() => folder.delayedBy).toBeUndefined()
  expect(await contentsOf(folder)).toEqual({ good: 'good 3', bad: 'bad 2', 'new-bad': 'new' })
  expect(folder.leftOut.count).toBe(0)
})

test('a lasting I/O error never drops what an earlier root may have had', async () => {
  const { path, folder, changes } = await followed({ old: 'text' })
  fail('EIO', ['open'], /renamed$/)
  fs.renameSync(join(path, 'old'), join(path, 'renamed'))
  const restarting = importFolder(path)
  // Each of the two has failed more often than it takes to give up on a new file.
  await eventually(() => disk.failures).toBeGreaterThanOrEqual(14)
  expect(changes).toEqual([])
  heal()
  const restarted = (await restarting).folder
  expect(restarted.files).toBe(1)
  await eventually(() => folder.root).toEqual(restarted.root)
})

test('an entry that fails at a restart stays as it was, and holds up no other', async () => {
  const [path, store] = [writeFiles(temporaryFolder(), { 'bad/a': 'a' }), new MemoryDatastore()]
  const first = (await importFolder(path, { store })).folder
  await first.stop()
  writeFiles(path, { good: 'good' })
  fail('ESTALE', ['lstat'], /bad$/)
  const { folder, unreadable } = await importFolder(path, { store })
  expect([unreadable, folder.cidAt('bad')]).toEqual([['bad: ESTALE'], first.cidAt('bad')])
  expect(folder.blocks.has(idOf('good'))).toBe(true)
})

test('a block that is asked for in a shortage is read after it', async () => {
  const { folder } = await followed({ file: 'text' })
  fail('EMFILE')
  const reading = outlastingShortages(folder, new AbortController().signal).read(idOf('text'))
  await eventually(() => disk.failures).toBeGreaterThan(4)
  heal()
  expect(String(await reading)).toBe('text')
})

test('what is left out is counted in full, and listed in part', async () => {
  const files = Object.fromEntries(Array.from({ length: 120 }, (_, index) => [`${index}.x`, '']))
  fail('EACCES', ['open'], /\.x$/)
  const { leftOut } = (await importFolder(writeFiles(temporaryFolder(), files))).folder
  expect([leftOut.count, leftOut.entries.length]).toEqual([120, 100])
  expect(leftOut.entries[0]).toEqual({ path: expect.stringMatching(/\.x$/), reason: 'EACCES' })
})

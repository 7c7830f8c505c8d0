import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ChangeQueue } from '../../src/files/scan/change-queue.js'
import { Watchers } from '../../src/files/scan/watchers.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import {
  afterRescans,
  contentsOf,
  eventually,
  followed,
  followPath,
  idOf,
  importFolder,
} from './support.js'

const POLLED = { pollIntervalMs: 20 }

function pointAt(link, target) {
  fs.symlinkSync(target, `${link}.next`)
  fs.renameSync(`${link}.next`, link)
}

test('a write through one hard link is in the next root under every name', async () => {
  const { path, folder, changes } = await followed({ 'a/one': 'old', 'b/other': '' })
  fs.linkSync(join(path, 'a/one'), join(path, 'b/two'))
  await eventually(() => changes).toHaveLength(1)
  fs.appendFileSync(join(path, 'b/two'), ' and new')
  await eventually(() => changes).toHaveLength(2)
  expect(changes[1].evicted).toContain(idOf('old'))
  expect(await contentsOf(folder)).toMatchObject({ 'a/one': 'old and new', 'b/two': 'old and new' })
})

test('a write through a hard link made outside the folder is seen', async () => {
  const { path, folder } = await followed({ 'a/file': 'old' }, POLLED)
  const outside = join(temporaryFolder(), 'link')
  fs.linkSync(join(path, 'a/file'), outside)
  fs.appendFileSync(outside, ' and new')
  await eventually(() => folder.blocks.has(idOf('old and new'))).toBe(true)
})

test('changes in directories that cannot be watched are seen before the rescan', async () => {
  const spy = vi.spyOn(Watchers.prototype, 'watch').mockImplementation(() => {})
  onTestFinished(() => spy.mockRestore())
  const { path, folder } = await followed({ 'a/gone': 'gone', 'b/gone': '' }, POLLED)
  fs.rmSync(join(path, 'a/gone'))
  fs.rmSync(join(path, 'b'), { recursive: true })
  writeFiles(path, { 'a/new': 'new', 'a/.hidden': '' })
  await eventually(() => folder.files === 1 && folder.blocks.has(idOf('new'))).toBe(true)
  await eventually(() => contentsOf(folder)).toEqual({ a: null, 'a/new': 'new' })
})

test('a swapped parent gives the new root, and the new folder is watched', async () => {
  const top = writeFiles(temporaryFolder(), { 'a/site/x/v': '1', 'new/site/x/v': '2' })
  const { folder, faults } = await followPath(join(top, 'a/site'))
  fs.renameSync(join(top, 'a'), join(top, 'old'))
  fs.renameSync(join(top, 'new'), join(top, 'a'))
  // With no polling, this event from the old folder is all that tells of the swap.
  writeFiles(top, { 'old/site/stray': '' })
  await eventually(() => folder.blocks.has(idOf('2'))).toBe(true)
  writeFiles(top, { 'a/site/x/v': '3' })
  await eventually(() => folder.blocks.has(idOf('3'))).toBe(true)
  expect(faults).toEqual([])
})

test.each(['current', 'current/site'])('%s follows a deploy in one step', async (typed) => {
  const top = writeFiles(temporaryFolder(), { 'r1/site/v': '1', 'r2/site/v': '2' })
  pointAt(join(top, 'current'), 'r1')
  const { folder, changes } = await followPath(join(top, typed), POLLED)
  pointAt(join(top, 'current'), 'r2')
  expect(String(await folder.read(idOf('1')))).toBe('1')
  await eventually(() => changes).toHaveLength(1)
  expect(folder.root).toEqual((await importFolder(join(top, typed))).folder.root)
  expect(String(await folder.read(idOf('2')))).toBe('2')
})

test('what is private stays so wherever the link leads', async () => {
  const files = { 'r1/v': '1', 'r2/v': '2', 'r2/state/secret': 'secret' }
  const top = fs.realpathSync(writeFiles(temporaryFolder(), files))
  const current = join(top, 'current')
  pointAt(current, 'r1')
  const privatePaths = [join(top, 'r2/state')]
  const { folder, faults } = await followPath(current, { ...POLLED, privatePaths })
  pointAt(current, 'r2')
  await eventually(() => contentsOf(folder)).toEqual({ v: '2' })
  pointAt(current, 'r2/state')
  await eventually(() => faults).toEqual(["folder: it holds softstate's own state"])
  expect(folder.blocks.size).toBe(0)
})

test('a fresh file on a disk is read by one rescan, and by no later one', async ({ skip }) => {
  const { path, folder } = await followed({ file: 'text' }, { rescanIntervalMs: 30 })
  skip(fs.statfsSync(path).type === 0x01021994, 'temporary files are in memory')
  await afterRescans(folder, 2)
  expect(folder.progress).toMatchObject({ files: 1, hashedFiles: 0 })
})

test('a link to something hidden or excluded is reported as dangling', async () => {
  const path = writeFiles(temporaryFolder(), { '.env': '', 'sub/a.log': '', 'sub/b': '', c: '' })
  const links = { env: '.env', log: 'sub/a.log', dir: 'sub', through: 'dir/b', fine: 'c' }
  for (const [name, target] of Object.entries(links)) fs.symlinkSync(target, join(path, name))
  const { dangling } = await importFolder(path, { exclude: ['*.log', '/sub/b'] })
  expect(dangling.sort()).toEqual(['env', 'log', 'through'])
})

test('a file that each root is written to is left out, and the roots come to rest', async () => {
  const { path, folder, changes, skipped } = await followed({ page: 'text' })
  const { root } = folder
  const log = () => fs.appendFileSync(join(path, 'log'), `Root: ${folder.root}\n`)
  changes.push = log
  log()
  await eventually(() => skipped).toEqual([expect.stringMatching(/^log: each new root/)])
  expect(folder.root).toEqual(root)
})

test('a file that names the last root, and changes with the rest, is shared', async () => {
  const { path, folder, changes } = await followed({ page: 'text' })
  for (let version = 1; version <= 4; version++) {
    writeFiles(path, { page: `${version}`, previous: `${folder.root}` })
    await eventually(() => changes).toHaveLength(version)
  }
  expect(folder.files).toBe(2)
})

test('a rescan counts as a poll, so the folder is not walked for both', async () => {
  const take = vi.spyOn(ChangeQueue.prototype, 'take')
  onTestFinished(() => take.mockRestore())
  const { folder } = await followed({ a: '' }, { rescanIntervalMs: 50, pollIntervalMs: 200 })
  await afterRescans(folder, 8)
  const taken = take.mock.settledResults.filter(({ type }) => type === 'fulfilled')
  expect(taken.length).toBeGreaterThanOrEqual(8)
  expect(taken.filter(({ value }) => !value.isRescan)).toEqual([])
})

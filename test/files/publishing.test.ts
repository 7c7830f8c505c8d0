import * as fs from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { idOfMultihash } from '../../src/content/unixfs/block.js'
import { hashFile } from '../../src/files/io/reading.js'
import { ChangeQueue } from '../../src/files/scan/change-queue.js'
import { GRACE_MS } from '../../src/files/scan/past-versions.js'
import { cidOf } from '../support/cids.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followed, followPath, idOf, MIB } from './support.js'

const { signal } = new AbortController()
const blockId = (cid) => idOfMultihash(cid.multihash.bytes)

describe('settling', () => {
  function inVirtualTime(rescanIntervalMs = 3_600_000) {
    vi.useFakeTimers()
    onTestFinished(() => void vi.useRealTimers())
    const queue = new ChangeQueue(rescanIntervalMs, 2_000, (path) => path === 'busy')
    const startMs = performance.now()
    const takenAfterMs = queue.take(0, signal).then(() => performance.now() - startMs)
    async function eachSecond(seconds, step) {
      for (let second = 0; second < seconds; second++) {
        step()
        await vi.advanceTimersByTimeAsync(1_000)
      }
      await vi.advanceTimersByTimeAsync(60_000)
      return takenAfterMs
    }
    return { queue, eachSecond }
  }

  test('changes wait for quiet, and so does a rescan that comes due among them', async () => {
    const { queue, eachSecond } = inVirtualTime(3_000)
    expect(await eachSecond(10, () => queue.add('a'))).toBe(11_000)
  })

  test('a folder that never rests is handed over after 30 seconds', async () => {
    const { queue, eachSecond } = inVirtualTime()
    expect(await eachSecond(100, () => queue.add('a'))).toBe(30_000)
  })

  test('a busy file waits for its own quiet', async () => {
    const { queue, eachSecond } = inVirtualTime()
    expect(await eachSecond(10, () => queue.add('busy'))).toBe(11_000)
  })

  test('a busy file keeps no other change waiting', async () => {
    const { queue, eachSecond } = inVirtualTime()
    let second = 0
    const step = () => {
      queue.add('busy')
      if (second++ === 5) queue.add('a')
    }
    expect(await eachSecond(100, step)).toBe(7_000)
  })

  test.each([1, 5, 29])('nor does one that is not listed as busy yet, at second %i', async (at) => {
    const { queue, eachSecond } = inVirtualTime()
    let second = 0
    const step = () => {
      for (const path of ['db', 'journal']) queue.add(path)
      if (second++ === at) queue.add('a')
    }
    expect(await eachSecond(100, step)).toBe(at * 1_000 + 2_000)
  })

  test('a deletion waits for the large file that is copied after it', async () => {
    const { queue, eachSecond } = inVirtualTime()
    queue.add('deleted')
    expect(await eachSecond(10, () => queue.add('large'))).toBe(11_000)
  })

  test('a deploy beside a log that never rests has its own 30 seconds', async () => {
    const { queue, eachSecond } = inVirtualTime()
    let second = 0
    const step = () => {
      queue.add('log')
      if (second++ >= 25) queue.add(`page ${second}`)
    }
    expect(await eachSecond(100, step)).toBe(55_000)
  })

  test('a difference that is noticed again and again is one change', async () => {
    const { queue, eachSecond } = inVirtualTime()
    expect(await eachSecond(10, () => queue.suspect('a'))).toBe(2_000)
  })

  test('a slow copy into a new directory, which nothing watches, makes one version', async () => {
    const { path, folder, changes } = await followed({ 'old/a': 'a' }, { settleMs: 1_500 })
    fs.rmSync(join(path, 'old'), { recursive: true })
    let copied = 0
    const copier = setInterval(() => {
      writeFiles(path, { [`new/deep/${copied}`]: `${copied}` })
      if (++copied === 60) clearInterval(copier)
    }, 60)
    await eventually(() => folder.files).toBe(60)
    expect(changes).toHaveLength(1)
  })

  test('a log that never rests is published as it grows', async () => {
    const path = writeFiles(temporaryFolder(), { log: '' })
    const logger = setInterval(() => fs.appendFileSync(join(path, 'log'), 'line\n'), 2)
    onTestFinished(() => clearInterval(logger))
    const { folder, changes, skipped } = await followPath(path)
    await eventually(() => changes).toHaveLength(2)
    expect([(await contentsOf(folder)).log, skipped]).toEqual([
      expect.stringMatching(/^(line\n)+$/),
      [],
    ])
  })
})

describe('a file that is overwritten in place while it is hashed', () => {
  const fileOf = (letter) => Buffer.alloc(2 * MIB, letter)
  const setUp = () => join(writeFiles(temporaryFolder(), { file: fileOf('a') }), 'file')
  const overwrite = (file, letter) => fs.writeFileSync(file, fileOf(letter), { flag: 'r+' })

  test('gives the chunks of one state', async () => {
    const file = setUp()
    const onBytes = vi.fn().mockImplementationOnce(() => overwrite(file, 'b'))
    const { chunks } = await hashFile(file, { signal, onBytes })
    expect(chunks).toEqual(Array(2).fill(idOf('b'.repeat(MIB))))
  })

  test('gives none if that never stops', async () => {
    const file = setUp()
    let round = 0
    const hashing = hashFile(file, { signal, onBytes: () => overwrite(file, `${round++}`) })
    await expect(hashing).rejects.toThrow('overwritten faster than it can be read')
  })
})

describe('a version that is replaced', () => {
  const FILES = { 'dir/kept': 'kept', 'dir/edited': 'old', 'dir/log': 'one', 'gone/name': 'secret' }

  async function edited() {
    const { path, folder, changes } = await followed(FILES)
    const { root } = folder
    const dir = folder.cidAt('dir')
    await folder.read(blockId(root), 'early')
    writeFiles(path, { 'dir/edited': 'newer' })
    fs.appendFileSync(join(path, 'dir/log'), ' two')
    fs.renameSync(join(path, 'gone'), join(path, '.hidden'))
    await eventually(() => changes).toHaveLength(1)
    return { path, folder, changes, root, dir }
  }

  test('can be finished by its reader, as far as it is still shared, after more edits too', async () => {
    const { path, folder, changes, root } = await edited()
    const second = folder.root
    writeFiles(path, { 'dir/more': 'more' })
    await eventually(() => changes).toHaveLength(2)
    expect(await contentsOf(folder, root, 'early')).toEqual({
      dir: null,
      'dir/kept': 'kept',
      'dir/log': 'one',
      'dir/edited': 'not served',
      gone: 'not served',
    })
    for (const id of [idOf('secret'), idOf('old'), blockId(second)]) {
      expect([folder.has(id, 'early'), await folder.read(id, 'early')]).toEqual([false, undefined])
    }
  })

  test('cannot be listed by a reader that came later', async () => {
    const { path, folder, changes, root, dir } = await edited()
    await folder.read(blockId(folder.root), 'late')
    writeFiles(path, { more: 'more' })
    await eventually(() => changes).toHaveLength(2)
    for (const id of [blockId(root), blockId(dir), idOf('one')]) {
      expect([folder.has(id, 'late'), await folder.read(id, 'late')]).toEqual([false, undefined])
      expect(folder.has(id, 'early')).toBe(true)
    }
  })

  test('is closed to its reader after an hour', async () => {
    const { folder, root } = await edited()
    const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + GRACE_MS)
    const isHeld = folder.has(blockId(root), 'early')
    clock.mockRestore()
    expect(isHeld).toBe(false)
  })
})

describe('a single file', () => {
  async function followFile() {
    const top = writeFiles(temporaryFolder(), { '.file': 'one', neighbour: 'private' })
    const file = join(top, '.file')
    return { top, file, ...(await followPath(file, { pollIntervalMs: 20 })) }
  }

  test('is the root, shows nothing of its directory, and follows a save by rename', async () => {
    const { top, file, folder, changes } = await followFile()
    expect([`${folder.root}`, folder.blocks.size]).toEqual([`${cidOf('one')}`, 1])
    writeFiles(top, { draft: 'two' })
    fs.renameSync(join(top, 'draft'), file)
    await eventually(() => changes).toHaveLength(1)
    expect([`${folder.root}`, folder.blocks.size]).toEqual([`${cidOf('two')}`, 1])
  })

  test('is gone while a folder has its name, and comes back', async () => {
    const { top, file, folder } = await followFile()
    fs.rmSync(file)
    writeFiles(file, { inner: 'private' })
    await eventually(() => folder.goneBecause).toBe('it is not a file')
    expect(folder.blocks.size).toBe(0)
    fs.rmSync(file, { recursive: true })
    writeFiles(top, { '.file': 'three' })
    await eventually(() => `${folder.root}`).toBe(`${cidOf('three')}`)
  })
})

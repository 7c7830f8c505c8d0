import { spawn } from 'node:child_process'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { MemoryDatastore } from 'datastore-core/memory'
import { describe, expect, onTestFinished, test } from 'vitest'
import { afterRescans, eventually, followPath, idOf, importFolder } from '../test/files/support.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

describe.runIf(process.platform === 'linux')('a memory map', () => {
  // Node cannot map a file, so these need python3.
  const WRITER = `
import mmap, sys
file = open(sys.argv[1], 'r+b')
view = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer:
    view[:] = line.strip()
    print(flush=True)`

  function mapped(parent) {
    const path = fs.mkdtempSync(join(parent, 'softstate-map-'))
    onTestFinished(() => fs.rmSync(path, { recursive: true }))
    writeFiles(path, { file: '000' })
    const writer = spawn('python3', ['-c', WRITER, join(path, 'file')])
    onTestFinished(() => void writer.kill())
    const write = (text) => writer.stdin.write(`${text}\n`) && once(writer.stdout, 'data')
    return { path, write }
  }

  test.each([
    ['on a disk', temporaryFolder],
    ['in memory', () => '/dev/shm'],
  ])('shows each of its writes %s', async (_name, parent) => {
    const { path, write } = mapped(parent())
    await write('one')
    const { folder } = await followPath(path, { rescanIntervalMs: 30 })
    for (const text of ['two', 'six', 'ten']) {
      await write(text)
      await eventually(() => folder.blocks.has(idOf(text))).toBe(true)
      await afterRescans(folder, 2)
    }
  })

  test('shows a write that was made while nothing ran', async () => {
    const { path, write } = mapped(temporaryFolder())
    const store = new MemoryDatastore()
    await write('one')
    await (await importFolder(path, { store })).folder.stop()
    await write('two')
    const { folder } = await followPath(path, { store, rescanIntervalMs: 30 })
    await eventually(() => folder.blocks.has(idOf('two'))).toBe(true)
  })

  test('has its file hashed again as soon as a block fails its hash', async () => {
    const { path, write } = mapped(temporaryFolder())
    await write('one')
    const { folder } = await followPath(path)
    await write('two')
    expect(await folder.read(idOf('one'))).toBeUndefined()
    await eventually(() => folder.blocks.has(idOf('two'))).toBe(true)
  })
})

import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { Inbox } from '@softstate/core'
import { LevelDatastore } from 'datastore-level'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Background } from '../../src/dedupe/background.js'
import { Batch } from '../../src/dedupe/batch.js'
import { dedupeLines } from '../../src/dedupe/dedupe-lines.js'
import { stateFilter } from '../../src/dedupe/state-filter.js'
import { withCleanups } from '../../src/runtime/cleanups.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { SegmentStore } from '../../src/stores/datastore/segment-store.js'
import { openStateDatastore } from '../../src/stores/state-datastore.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { fileWith, linesOf, numberedLines } from './support.js'

/** In this process, so that a test can watch the store. */
async function run(folder, input, { onWrite = () => {}, ...options } = {}) {
  let written = ''
  async function write(bytes) {
    written += bytes
    onWrite(written)
  }
  const isWhole = await dedupeLines({
    files: [fileWith(input)],
    output: { write, isMidLine: () => false },
    stateDir: folder,
    ...options,
  })
  return isWhole ? written : { stoppedAfter: written }
}

function replace(prototype, name, wrapper) {
  const real = prototype[name]
  const spy = vi.spyOn(prototype, name).mockImplementation(function (...args) {
    return wrapper(() => real.apply(this, args))
  })
  onTestFinished(() => spy.mockRestore())
  return spy
}

test('a folder keeps its ids as it changes between having a retention and none', async () => {
  const folder = temporaryFolder()
  const long = 'x'.repeat(100)
  expect(await run(folder, `a\n${long}a\n`)).toBe(`a\n${long}a\n`)
  const more = `b\n${long}b\n`
  expect(await run(folder, `a\n${long}a\n${more}`, { retentionMs: 3_600_000 })).toBe(more)
  expect(await run(folder, `a\n${long}a\n${more}c\n`, { retentionMs: Infinity })).toBe('c\n')
})

test('an id that an Inbox was told to forget passes again', async () => {
  const folder = temporaryFolder()
  await run(folder, 'a\nb\n')
  const datastore = await openStateDatastore(folder)
  const inbox = await Inbox.open({ store: datastoreStore(datastore, { namespace: 'dedupe' }) })
  await inbox.forget(Buffer.from('a'))
  await inbox.close().finally(() => datastore.close())
  expect(await run(folder, 'a\nb\n')).toBe('a\n')
})

test('at most 1,024 records are written and not yet stored, among repeats too', async () => {
  let [written, stored, most] = [0, 0, 0]
  replace(SegmentStore.prototype, 'appendEncoded', async (append) => {
    const covered = written
    await append()
    stored = covered
  })
  function onWrite(text) {
    written = text.split('\n').length - 1
    most = Math.max(most, written - stored)
  }
  const input = linesOf(Array.from({ length: 30_000 }, (_, at) => Math.floor((2 * at) / 3)))
  await run(temporaryFolder(), input, { onWrite })
  expect(stored).toBe(20_000)
  expect(most).toBeLessThanOrEqual(1024)
})

test('ids that came one by one are merged, and all kept', async () => {
  const folder = temporaryFolder()
  const lines = Array.from({ length: 1100 }, (_, at) => `line ${at}`)
  await withCleanups(async (cleanups) => {
    const [batch, background] = [new Batch('stored'), new Background()]
    const options = { folder, keys: [], limits: { maxMemoryBytes: 2 ** 30 }, background }
    const filter = await stateFilter(options, cleanups)
    for (const line of lines) {
      batch.add(0, batch.load([Buffer.from(line)]), 0, line.length)
      await filter.pass(batch, async () => {})
    }
    await background.finished()
  })
  const reads = replace(LevelDatastore.prototype, 'get', (get) => get())
  expect(await run(folder, linesOf([...lines, 'new']))).toBe('new\n')
  expect(reads.mock.calls.length).toBeLessThan(100)
})

test.each([Infinity, 3_600_000])(
  'a signal ends the loading (retention %d)',
  async (retentionMs) => {
    const folder = temporaryFolder()
    const input = numberedLines(150_000)
    await run(folder, input)
    const stopping = new AbortController()
    const reads = replace(LevelDatastore.prototype, 'get', (get) => {
      if (reads.mock.calls.length === 10) stopping.abort()
      return get()
    })
    const options = { retentionMs, signal: stopping.signal }
    expect(await run(folder, 'new\n', options)).toEqual({ stoppedAfter: '' })
    // Of 147 segments.
    expect(reads.mock.calls.length).toBeLessThan(100)
    expect(await run(folder, `${input}new\n`)).toBe('new\n')
  },
)

test('a signal ends the check of the files, before LevelDB has touched them', async () => {
  const folder = temporaryFolder()
  await run(folder, 'a\n')
  const before = readdirSync(join(folder, 'datastore'))
  expect(await run(folder, 'b\n', { signal: AbortSignal.abort() })).toEqual({ stoppedAfter: '' })
  expect(readdirSync(join(folder, 'datastore'))).toEqual(before)
})

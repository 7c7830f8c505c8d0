import { readFileSync, rmSync, statSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import { MemoryDatastore } from 'datastore-core/memory'
import fc from 'fast-check'
import { Key } from 'interface-datastore'
import { expect, test, vi } from 'vitest'
import { namedStampOf } from '../../src/files/io/stamps.js'
import { FileIndex } from '../../src/files/scan/file-index.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, idOf, importFolder, MIB } from './support.js'

const fixtureOf = (version) => {
  const url = new URL(`../fixtures/file-index-v${version}/records.json`, import.meta.url)
  return Object.entries(JSON.parse(readFileSync(url, 'utf8')))[0]
}
const [fixtureKey, fixtureHex] = fixtureOf(1)
const stamp = namedStampOf('docs/a.bin', { ino: 7n, size: 1048577n, mtimeNs: 1n, ctimeNs: 2n })

async function indexHolding(record) {
  const store = new MemoryDatastore()
  await store.put(new Key(fixtureKey), record)
  return new FileIndex(store, expect.unreachable).load()
}

test('a restart hashes only what changed, and forgets what went', async () => {
  const store = new MemoryDatastore()
  const files = { same: 'x'.repeat(2 * MIB + 1), edited: 'aaa', gone: 'gone' }
  const path = writeFiles(temporaryFolder(), files)
  utimesSync(join(path, 'edited'), 1_000, 1_000)
  await (await importFolder(path, { store })).folder.stop()

  // The same size and modification time, as `cp -p` and rsync leave them.
  writeFiles(path, { edited: 'bbb' })
  utimesSync(join(path, 'edited'), 1_000, 1_000)
  rmSync(join(path, 'gone'))
  const { folder } = await importFolder(path, { store })
  expect(folder.progress).toMatchObject({ files: 2, hashedFiles: 1, hashedBytes: 3 })
  expect(await contentsOf(folder)).toEqual({ same: files.same, edited: 'bbb' })
  const index = await new FileIndex(store, expect.unreachable).load()
  expect([...index.stamps()]).toHaveLength(2)
})

test('a file that changed behind its stamp is hashed again once a read notices', async () => {
  const store = new MemoryDatastore()
  const path = writeFiles(temporaryFolder(), { file: 'real' })
  const index = await new FileIndex(store, expect.unreachable).load()
  await index.set(namedStampOf('file', statSync(join(path, 'file'), { bigint: true })), [
    idOf('past'),
  ])
  await index.save()

  const { folder } = await importFolder(path, { store })
  void folder.follow()
  expect(await folder.read(idOf('past'))).toBeUndefined()
  await expect.poll(() => folder.blocks.has(idOf('real')), { timeout: 30_000 }).toBe(true)
})

test('a store that cannot be written is reported, and the folder is still shared', async () => {
  const store = new MemoryDatastore()
  vi.spyOn(store, 'putMany').mockThrow(new Error('No space left'))
  const { folder, faults } = await importFolder(writeFiles(temporaryFolder(), { a: 'a' }), {
    store,
  })
  expect(faults.sort()).toEqual(['index: No space left', 'listings: No space left'])
  expect(await contentsOf(folder)).toEqual({ a: 'a' })
})

test.each([1, 2])('the version %i fixture opens', async (version) => {
  const index = await indexHolding(Buffer.from(fixtureOf(version)[1], 'hex'))
  expect(index.get(stamp)).toEqual([idOf(Buffer.alloc(MIB)), idOf('x')])
  expect(index.isProvisional(stamp)).toBe(version === 2)
})

test('a damaged record counts as none', async () => {
  const record = Buffer.from(fixtureHex, 'hex')
  const place = fc.nat(record.length - 1)
  const flipped = fc
    .tuple(place, fc.integer({ min: 1, max: 255 }))
    .map(([at, bits]) => record.map((byte, index) => (index === at ? byte ^ bits : byte)))
  const cut = place.map((length) => record.subarray(0, length))
  await fc.assert(
    fc.asyncProperty(fc.oneof(flipped, cut, fc.uint8Array()), async (damaged) => {
      expect((await indexHolding(damaged)).get(stamp)).toBeUndefined()
    }),
    { seed: 1, numRuns: 500 },
  )
})

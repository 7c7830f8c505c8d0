import {
  cpSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { LevelDatastore } from 'datastore-level'
import { Key } from 'interface-datastore'
import { describe, expect, test, vi } from 'vitest'
import { crc32c } from '../../src/stores/crc32c.js'
import { openLevelDatastore } from '../../src/stores/level/index.js'
import { openStateDatastore } from '../../src/stores/state-datastore.js'
import { dedupe } from '../dedupe/support.js'
import { seededRandom } from '../support/random.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const COUNT = 300
const entries = Array.from({ length: COUNT }, (_, index) => [
  `/${String(index).padStart(3, '0')}`,
  `value ${index} `.repeat(30),
])

/** A store as a clean close leaves it, and as a killed process does: half in a table, half in a log. */
async function filledStores() {
  const [closed, killed] = [temporaryFolder(), temporaryFolder()]
  for (const half of [entries.slice(0, COUNT / 2), entries.slice(COUNT / 2)]) {
    const datastore = await openLevelDatastore(closed)
    for (const [key, value] of half) await datastore.put(new Key(key), Buffer.from(value))
    rmSync(killed, { recursive: true })
    cpSync(closed, killed, { recursive: true })
    await datastore.close()
  }
  return { closed, killed }
}

async function contents(datastore) {
  const found = []
  for await (const { key, value } of datastore.query({})) {
    found.push([`${key}`, `${Buffer.from(value)}`])
  }
  await datastore.close()
  return found
}

const dataFiles = (folder) => readdirSync(folder).filter((name) => !/^LO(G|CK)/.test(name))
const snapshot = (folder) =>
  dataFiles(folder).map((name) => [name, readFileSync(join(folder, name), 'hex')])
const logOf = (folder) =>
  join(
    folder,
    dataFiles(folder).find((name) => name.endsWith('.log')),
  )

function flip(path, at, mask = 1) {
  const bytes = readFileSync(path)
  bytes[at] ^= mask
  writeFileSync(path, bytes)
}

/** Harms a copy, which must then be refused and left alone, or open with all it held. */
async function expectNoSilentLoss(original, name, harm) {
  const folder = temporaryFolder()
  cpSync(original, folder, { recursive: true })
  harm(join(folder, name))
  const before = snapshot(folder)
  const result = await openLevelDatastore(folder).then(contents, (error) => error)
  if (!(result instanceof Error)) return expect(result, name).toEqual(entries)
  expect(result.name, result.message).toBe('StoreDamagedError')
  expect(snapshot(folder)).toEqual(before)
}

test('crc32c gives the standard check value, whole or continued', () => {
  expect(crc32c(Buffer.from('123456789'))).toBe(0xe3069283)
  expect(crc32c(Buffer.from('456789'), crc32c(Buffer.from('123')))).toBe(0xe3069283)
})

describe('damage', () => {
  test('a bare LevelDatastore drops what follows a flipped bit in its log, and says nothing', async () => {
    const { killed } = await filledStores()
    flip(logOf(killed), 1000)
    expect((await contents(new LevelDatastore(killed))).length).toBeLessThan(COUNT)
  })

  test.each(['closed', 'killed'])('a flipped bit or a lost file in a %s store', async (kind) => {
    const folder = (await filledStores())[kind]
    const random = seededRandom(1)
    for (const name of dataFiles(folder)) {
      await expectNoSilentLoss(folder, name, rmSync)
      const { size } = statSync(join(folder, name))
      for (let round = 0; round < Math.min(size, 20); round++) {
        const [at, bit] = [Math.floor(random() * size), Math.floor(random() * 8)]
        await expectNoSilentLoss(folder, name, (path) => flip(path, at, 1 << bit))
      }
    }
  })

  test('a flipped length in the last block of a log is not taken for a crash', async () => {
    const { killed } = await filledStores()
    flip(logOf(killed), 32_768 + 5, 0x70)
    await expect(openLevelDatastore(killed)).rejects.toThrow(
      /damaged.*wrong checksum at byte 32768/,
    )
  })

  test('any file of a closed store that is cut short', async () => {
    const { closed } = await filledStores()
    for (const name of dataFiles(closed)) {
      const { size } = statSync(join(closed, name))
      for (const kept of [0, 0.2, 0.4, 0.6, 0.8, 0.99]) {
        await expectNoSilentLoss(closed, name, (path) =>
          truncateSync(path, Math.floor(size * kept)),
        )
      }
    }
  })

  test('a write that a crash cut short, and a table that it left unfinished, are no damage', async () => {
    const { killed } = await filledStores()
    truncateSync(logOf(killed), statSync(logOf(killed)).size - 10)
    writeFileSync(join(killed, '000099.ldb'), 'half a table')
    expect(await contents(await openLevelDatastore(killed))).toEqual(entries.slice(0, -1))
  })
})

describe('a second open in the same process', () => {
  const inUse = { name: 'StoreInUseError' }

  test('is refused, and other processes stay locked out', async () => {
    const state = temporaryFolder()
    const holder = await openStateDatastore(state)
    await expect(openLevelDatastore(join(state, 'datastore'))).rejects.toMatchObject(inUse)
    expect((await dedupe(['--state', state], 'a\n')).stderr).toContain('is in use')
    await holder.close()
  })

  test('is refused under another name too, until the first is closed', async () => {
    const [folder, link] = [temporaryFolder(), join(temporaryFolder(), 'link')]
    symlinkSync(folder, link)
    const results = await Promise.allSettled([folder, link].map((name) => openLevelDatastore(name)))
    expect(results.flatMap(({ reason }) => reason ?? [])).toMatchObject([inUse])
    await results.find(({ value }) => value).value.close()
    await (await openLevelDatastore(link)).close()
  })
})

describe('a state folder', () => {
  test('is made readable by its owner alone', async () => {
    const folder = join(temporaryFolder(), 'new', 'state')
    await (await openStateDatastore(folder)).close()
    expect(statSync(folder).mode & 0o777).toBe(0o700)
  })

  test('is refused while it is in use', async () => {
    const folder = temporaryFolder()
    const holder = await openStateDatastore(folder)
    await expect(openStateDatastore(folder)).rejects.toThrow(
      `${folder} is in use by another process`,
    )
    await holder.close()
  })

  test('cannot be a file', async () => {
    const file = join(temporaryFolder(), 'file')
    writeFileSync(file, 'mine')
    await expect(openStateDatastore(file)).rejects.toThrow(`${file} is not a folder`)
  })
})

test.each([true, false])(
  'with sync %s, LevelDB is asked to sync every write, or none',
  async (sync) => {
    const datastore = await openLevelDatastore(join(temporaryFolder(), 'new', 'seen'), { sync })
    const writes = ['_put', '_del', '_batch'].map((method) => vi.spyOn(datastore.db, method))
    const [key, batch] = [new Key('/a'), datastore.batch()]
    await datastore.put(key, Uint8Array.of(1))
    await datastore.delete(key)
    batch.put(key, Uint8Array.of(2))
    await batch.commit()
    expect(writes.map(({ mock }) => mock.lastCall.at(-1).sync ?? false)).toEqual([sync, sync, sync])
    expect([...(await datastore.get(key))]).toEqual([2])
    await datastore.close()
  },
)

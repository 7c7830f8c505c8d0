import { execFileSync } from 'node:child_process'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openLevelDatastore } from '../../src/stores/level/index.js'
import { runKillLoop } from '../support/kill-loop.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { refuse } from './contract.js'

test.each(['first-seen', 'last-seen'])(
  'SIGKILLs lose nothing and repeat nothing handled (%s)',
  async (expiry) => {
    const result = await runKillLoop(temporaryFolder(), { kills: 8, seed: 1, expiry })
    expect(result).toMatchObject({ handledAgain: 0, lost: 0 })
    expect(result.messages).toBeGreaterThan(1000)
  },
)

test('LevelDB frees the space of evicted ids, also once they have sunk below its first level', async () => {
  const folder = temporaryFolder()
  const [cap, idBytes] = [40_000, 1000]
  const datastore = await openLevelDatastore(folder)
  const inbox = await Inbox.open({ maxTrackedMessages: cap, store: datastoreStore(datastore) })
  for (let first = 0; first < 5 * cap; first += 1000) {
    const ids = Array.from({ length: 1000 }, (_, at) => `${first + at}`.padEnd(idBytes))
    await inbox.receiveBatch(ids, () => {})
  }
  await inbox.close()
  await datastore.close()
  const sizes = readdirSync(folder).map((name) => statSync(join(folder, name)).size)
  expect(sizes.reduce((sum, size) => sum + size)).toBeLessThan(2.5 * cap * idBytes)
})

// prlimit, which can lift a limit from a running process, is Linux's.
test.runIf(process.platform === 'linux').each(['openLevelDatastore', 'LevelDatastore'])(
  'a disk that fills and then has room again loses no handled id (%s)',
  async (opener) => {
    const folder = join(temporaryFolder(), 'store')
    const script = join(import.meta.dirname, 'fill-disk.mjs')
    const output = execFileSync('prlimit', [
      '--fsize=50000:',
      process.execPath,
      script,
      folder,
      opener,
    ])
    const { handled, errors, ranAfterFailure } = JSON.parse(`${output}`)
    expect(handled.length).toBeGreaterThan(100)
    expect(errors).toEqual([expect.stringMatching(/^StoreFailedError: .*File too large/)])
    expect(ranAfterFailure).toBe(0)

    const datastore = await openLevelDatastore(folder)
    const inbox = await Inbox.open({ store: datastoreStore(datastore) })
    expect(new Set(await inbox.receiveBatch(handled, refuse))).toEqual(new Set(['duplicate']))
    expect(await inbox.receive('more', () => {})).toBe('handled')
    await inbox.close()
    await datastore.close()
  },
)

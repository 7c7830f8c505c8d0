import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { getContent } from '../../src/apps/index.js'
import { shareFolder } from '../../src/apps/share/share-folder.js'
import { shareVerdict } from '../../src/apps/share/verdict.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followed, followPath, importFolder } from './support.js'

/** Saves the states in turn, without end. Gives the way to stop. */
function keepSaving(file, ...states) {
  let round = 0
  const save = () => fs.writeFileSync(file, states[round++ % states.length])
  const timer = setInterval(save, 5)
  save()
  onTestFinished(() => clearInterval(timer))
  return () => clearInterval(timer)
}

test('a file that is caught empty is held back from a forced version, until it rests', async () => {
  const { path, folder, busy } = await followed({ 'sub/busy': 'whole', quiet: '1' })
  const stop = keepSaving(join(path, 'sub/busy'), '')
  for (const quiet of ['2', '3']) {
    const last = `${folder.cidAt('quiet')}`
    writeFiles(path, { quiet })
    await eventually(() => `${folder.cidAt('quiet')}`).not.toBe(last)
    expect(await contentsOf(folder)).toMatchObject({ quiet, 'sub/busy': 'not served' })
  }
  expect([busy, folder.busy, folder.unreadable.count]).toEqual([['sub/busy'], ['sub/busy'], 0])
  stop()
  await eventually(() => contentsOf(folder)).toMatchObject({ 'sub/busy': '' })
  expect([folder.busy, folder.leftOut.count]).toEqual([[], 0])
})

test('at a start, a file that is saved in parts is not taken for a log', async () => {
  const path = writeFiles(temporaryFolder(), { quiet: 'quiet' })
  keepSaving(join(path, 'busy'), 'head', 'head and tail')
  const { folder, busy } = await importFolder(path)
  expect([await contentsOf(folder), busy]).toEqual([
    { quiet: 'quiet', busy: 'not served' },
    ['busy'],
  ])
})

test('a disk whose clock is ahead is shared, but for its busy file', async () => {
  const { now } = Date
  const clock = vi.spyOn(Date, 'now').mockImplementation(() => now() - 3_600_000)
  onTestFinished(() => clock.mockRestore())
  const path = writeFiles(temporaryFolder(), { quiet: 'quiet' })
  keepSaving(join(path, 'busy'), '')
  const { folder } = await followPath(path)
  expect(await contentsOf(folder)).toEqual({ quiet: 'quiet', busy: 'not served' })
})

test('both ends name a busy file, and get fails without it', async () => {
  const path = writeFiles(temporaryFolder(), { quiet: 'quiet' })
  keepSaving(join(path, 'busy'), '')
  const share = await shareFolder(path, { stateDir: temporaryFolder(), settleMs: 200 })
  onTestFinished(() => share.stop())
  await eventually(() => shareVerdict(share.status())).toMatchObject({
    level: 'bad',
    detail: expect.stringContaining('busy has not rested'),
  })
  const dir = temporaryFolder()
  const { addresses, folder } = share.status()
  await expect(
    getContent(folder.root, { dir, peers: addresses, timeoutMs: 2_000 }),
  ).rejects.toThrow('"busy"')
  expect(fs.existsSync(join(dir, 'busy'))).toBe(false)
}, 60_000)

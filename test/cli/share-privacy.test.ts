import { spawnSync } from 'node:child_process'
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs'
import { join, relative } from 'node:path'
import { expect, test } from 'vitest'
import { planShare } from '../../src/apps/share/plan.js'
import { listShared } from '../../src/files/scan/listing.js'
import { BIN } from '../support/cli.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { setUp } from './share-support.js'

const folderOf = (names) =>
  writeFiles(temporaryFolder(), Object.fromEntries(names.map((name) => [name, ''])))

async function sharedFiles(folder, ...exclude) {
  const { selection } = await planShare(folder, { exclude })
  const paths = []
  for await (const { type, path } of listShared(selection)) if (type === 'file') paths.push(path)
  expect(selection.unusedGlobs()).toEqual([])
  return paths
}

test.each([
  ['* (1).pdf', 'scan (1).pdf', 'scan 1.pdf'],
  ['*\\(1\\).pdf', 'scan(1).pdf', 'scan1.pdf'],
  ['Tax (2024)/*.pdf', 'Tax (2024)/return.pdf', 'Tax 2024/return.pdf'],
  ['a (b) [1-9].txt', 'a (b) [1-9].txt', 'a b 1.txt'],
  ['[!a]*', 'b', 'a'],
])('--exclude %s leaves out %s, and not %s', async (glob, leftOut, kept) => {
  expect(await sharedFiles(folderOf([leftOut, kept]), glob)).toEqual([kept])
})

test('--exclude takes a path as the shell completes it, also through a link', async () => {
  const folder = folderOf(['private/key', 'sub/private'])
  const link = join(temporaryFolder(), 'link')
  symlinkSync(folder, link)
  for (const typed of [relative('.', folder), link]) {
    expect(await sharedFiles(typed, `${typed}/private/`)).toEqual(['sub/private'])
  }
})

test('--exclude may spell the folder otherwise than the argument does', async () => {
  const folder = folderOf(['private/key', 'sub/private'])
  const plain = relative('.', folder)
  const spellings = [plain, `./${plain}`, `${plain}/.`, folder]
  for (const typed of spellings) {
    for (const prefix of spellings) {
      expect(await sharedFiles(typed, `${prefix}/private`)).toEqual(['sub/private'])
    }
  }
})

test('a copy of an identity key, or one still being written, is left out', async () => {
  const folder = folderOf(['kept', 'softstate-identity.key.bak', 'x/softstate-identity.key.4242'])
  expect(await sharedFiles(folder)).toEqual(['kept'])
})

test.runIf(process.platform === 'linux')('the user’s state folder is refused', async () => {
  const { home, run } = setUp()
  mkdirSync(join(home, 'softstate/share'), { recursive: true })
  for (const path of ['softstate', 'softstate/share']) {
    expect(await run('share', join(home, path), '--dry-run')).toEqual({
      code: 1,
      stdout: [],
      stderr: [expect.stringContaining("softstate's own state")],
    })
  }
})

test.runIf(process.platform === 'linux')('its own output is left out', () => {
  const { folder } = setUp({ kept: '' })
  const script = '"$0" "$1" share . --dry-run >out 2>errors'
  spawnSync('/bin/sh', ['-c', script, process.execPath, BIN], { cwd: folder })
  expect(readFileSync(join(folder, 'out'), 'utf8')).toBe('kept\n')
})

test('--dry-run warns of a link that shows a path outside the folder', async () => {
  const { folder, run } = setUp({})
  symlinkSync('outer', join(folder, 'inner'))
  symlinkSync('../clients/acme', join(folder, 'outer'))
  expect(await run('share', folder, '--dry-run')).toEqual({
    code: 0,
    stdout: ['inner -> outer', 'outer -> ../clients/acme'],
    stderr: [expect.stringContaining('outer -> ../clients/acme'), 'Would share 2 files, 0 B.'],
  })
})

test('it warns of a link that shows a path outside the folder', async () => {
  const { folder, share } = setUp()
  symlinkSync('../a.txt', join(folder, 'sub/inner'))
  const cli = share('--json')
  await cli.waitForEvent('ready')
  symlinkSync('../../clients/acme', join(folder, 'sub/outer'))
  expect(await cli.waitForStderr('warning')).toContain('sub/outer -> ../../clients/acme')
})

import * as fs from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { previewShare } from '../../src/apps/index.js'
import { IgnoreFiles } from '../../src/files/scan/ignore-files.js'
import { OwnLogs } from '../../src/files/scan/own-logs.js'
import { writeFiles } from '../support/files.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, followed, followPath, idOf, importFolder } from './support.js'

const folderOf = (paths, more = {}) =>
  writeFiles(temporaryFolder(), {
    ...Object.fromEntries(paths.map((path) => [path, path])),
    ...more,
  })

/** The paths that a dry run lists, which must be those that a share serves, and its other events. */
async function select(path, options = {}) {
  const [paths, events] = [[], []]
  for await (const entry of previewShare(path, options)) {
    if (entry.type === 'file' || entry.type === 'directory') paths.push(entry.path)
    else events.push(entry)
  }
  const { folder } = await importFolder(path, options)
  expect(Object.keys(await contentsOf(folder)).sort()).toEqual(paths.sort())
  return { paths, events }
}

const SITE = [
  'page',
  '.env',
  '.git/HEAD',
  '.well-known/a.txt',
  '.well-known/b',
  '.well-known/.c',
  'sub/.env',
]

test('hidden names are named once each, but for those that the user left out', async () => {
  const path = folderOf([...SITE, '.cache/x', 'sub/.htaccess'], { '.ipfsignore': '.cache/' })
  const { paths, events } = await select(path, { exclude: ['.git'] })
  expect(paths).toEqual(['page', 'sub'])
  expect(events).toEqual([{ type: 'hidden', paths: ['.env', '.well-known', 'sub/.htaccess'] }])
})

test.each([
  ['.well-known', ['.well-known', '.well-known/a.txt', '.well-known/b']],
  ['./.well-known/', ['.well-known', '.well-known/a.txt', '.well-known/b']],
  ['.well-known/**', ['.well-known', '.well-known/.c', '.well-known/a.txt', '.well-known/b']],
  ['.well-known/a.txt', ['.well-known', '.well-known/a.txt']],
  ['.well-known/**/*.txt', ['.well-known', '.well-known/a.txt']],
  ['.env', ['.env', 'sub/.env']],
  ['/.env', ['.env']],
  ['*/.env', ['sub/.env']],
  ['**/.env', ['.env', 'sub/.env']],
])('include %s lets in %j', async (glob, added) => {
  const { paths } = await select(folderOf(SITE), { include: [glob] })
  expect(paths).toEqual([...added, 'page', 'sub'].sort())
})

test('what is excluded or ignored stays out of an include, and an idle include is reported', async () => {
  const path = folderOf(SITE, { '.ipfsignore': 'b' })
  const options = { include: ['.well-known', '.env', '.typo'], exclude: ['sub/.env', 'a.txt'] }
  const { paths, events } = await select(path, options)
  expect(paths).toEqual(['.env', '.well-known', 'page', 'sub'])
  expect(events).toContainEqual({ type: 'unused-include', glob: '.typo' })
})

test('.ipfsignore has the rules of .gitignore, in any folder', async () => {
  const path = folderOf(
    [
      'a.log',
      'keep.log',
      'A.LOG',
      'top',
      'out/x',
      'sub/out',
      'sub/top',
      'sub/b.log',
      'sub/c',
      'c',
      '...',
    ],
    { '.ipfsignore': '# logs\n*.log\n!keep.log\n/top\nout/\n!.*', 'sub/.ipfsignore': '!b.log\n/c' },
  )
  expect((await select(path)).paths).toEqual([
    'A.LOG',
    'c',
    'keep.log',
    'sub',
    'sub/b.log',
    'sub/out',
    'sub/top',
  ])
  expect((await select(path, { hidden: true })).paths).toContain('.ipfsignore')
})

test.each([
  ['a byte order mark and CRLF', '\ufeffsecret\r\ncaf\u00e9\r\n'],
  ['CR, trailing spaces and the other form of an accent', 'secret  \rcafe\u0301'],
  [
    'a comment in Latin-1',
    Buffer.concat([Buffer.from('# \xe9\n', 'latin1'), Buffer.from('secret\ncaf\u00e9')]),
  ],
])('a .ipfsignore with %s is read', async (_name, rules) => {
  const path = folderOf(['secret', 'caf\u00e9', 'page'], { '.ipfsignore': rules })
  expect((await select(path)).paths).toEqual(['page'])
})

test('a .ipfsignore may be a link, and an edit behind it comes before a new file', async () => {
  const path = folderOf(['secret', 'page'], { '.gitignore': 'secret' })
  fs.symlinkSync('.gitignore', join(path, '.ipfsignore'))
  expect((await select(path)).paths).toEqual(['page'])
  const { folder, changes } = await followPath(path)
  writeFiles(path, { '.gitignore': 'secret\nkey', key: 'key', more: 'more' })
  await eventually(() => changes).toHaveLength(1)
  expect(await contentsOf(folder)).toEqual({ page: 'page', more: 'more' })
})

test.each(
  [
    [Buffer.from('\ufeffsecret', 'utf16le'), 'line 1 is not UTF-8'],
    [Buffer.from('a\ncaf\xe9', 'latin1'), 'line 2 is not UTF-8'],
    ['x'.repeat(1024 * 1024 + 1), 'it is over 1 MiB'],
  ].map(([rules, problem]) => ({ rules, problem })),
)('nothing is shared if $problem', async ({ rules, problem }) => {
  const path = folderOf(['secret'], { '.ipfsignore': rules })
  const message = `Cannot share "${path}": its .ipfsignore cannot be used: ${problem}`
  await expect(select(path)).rejects.toThrow(message)
  await expect(importFolder(path)).rejects.toThrow(problem)
})

test('an edit of .ipfsignore takes effect, before a file that is written with it', async () => {
  const { path, folder, changes } = await followed({ page: 'page', 'sub/old': 'old' })
  writeFiles(path, { 'sub/new': 'new', '.ipfsignore': 'old\nnew' })
  await eventually(() => contentsOf(folder)).toEqual({ page: 'page', sub: null })
  expect(changes.flatMap(({ added }) => added)).not.toContain(idOf('new'))
  writeFiles(path, { '.ipfsignore': '' })
  await eventually(() => folder.files).toBe(3)
})

test('a rebuild that brings .ipfsignore back last lets nothing out', async () => {
  const files = { page: 'old', secret: 'secret', '.ipfsignore': 'secret' }
  const { path, folder, changes } = await followed(files, { pollIntervalMs: 20 })
  for (const name of Object.keys(files)) fs.rmSync(join(path, name))
  await eventually(() => folder.goneBecause).toContain('empty')
  writeFiles(path, { secret: 'secret', page: 'new' })
  await eventually(() => folder.blocks.has(idOf('new'))).toBe(true)
  expect(changes.flatMap(({ added }) => added)).not.toContain(idOf('secret'))
})

test('a deleted .ipfsignore holds after a restart, in a dry run too, until an empty one comes', async () => {
  const path = folderOf(['page', 'sub/secret'], { 'sub/.ipfsignore': 'secret' })
  const stateDir = temporaryFolder()
  await (await startShare(path, { stateDir })).stop()
  fs.rmSync(join(path, 'sub'), { recursive: true })
  await (await startShare(path, { stateDir })).stop()
  writeFiles(path, { 'sub/secret': 'secret' })
  const share = await startShare(path, { stateDir })
  expect(share.cidAt('sub/secret')).toBeUndefined()
  const warning = { type: 'deleted-ignore-file', path: 'sub/.ipfsignore' }
  const previewed = []
  for await (const entry of previewShare(path, { stateDir })) previewed.push(entry)
  expect(previewed.slice(1)).toEqual([{ type: 'directory', path: 'sub' }, warning])

  await share.change(() => writeFiles(path, { 'sub/.ipfsignore': '' }))
  await share.stop()
  expect(share.events.filter(({ type }) => type === warning.type)).toEqual([warning])
  fs.rmSync(join(path, 'sub/.ipfsignore'))
  expect((await startShare(path, { stateDir })).cidAt('sub/secret')).toBeDefined()
})

test('the largest rules are stored, and those of format 1 are read', async () => {
  const path = folderOf([], { '.ipfsignore': 'secret\n'.padEnd(1024 * 1024, '\n') })
  const [written, read, fixture] = [1, 2, 3].map(() => new IgnoreFiles())
  const stateDir = temporaryFolder()
  await written.restore(stateDir)
  await written.load('', join(path, '.ipfsignore'))
  await written.save()
  await read.restore(stateDir)
  expect(read.ignores('secret', false)).toBe(true)
  await fixture.restore(fileURLToPath(new URL('../fixtures/ignore-rules-v1', import.meta.url)))
  const paths = ['a.key', 'sub/a.key', 'sub/public.key', 'page']
  expect(paths.filter((each) => fixture.ignores(each, false))).toEqual(['a.key', 'sub/a.key'])
})

test("an earlier run's log stays out under any name, in a dry run too, until it is replaced", async () => {
  const [path, stateDir] = [folderOf(['page', 'log']), temporaryFolder()]
  const logs = new OwnLogs()
  await logs.restore(stateDir)
  await logs.remember([join(path, 'log'), '/dev/null'])
  fs.renameSync(join(path, 'log'), join(path, 'log.1'))
  writeFiles(path, { log: 'a file of the user' })
  const previewed = []
  for await (const entry of previewShare(path, { stateDir }))
    previewed.push(`${entry.type} ${entry.path}`)
  expect(previewed).toEqual(['file log', 'skipped log.1', 'file page'])
})

test('the logs of format 1 are read', async () => {
  const logs = new OwnLogs()
  await logs.restore(fileURLToPath(new URL('../fixtures/own-logs-v1', import.meta.url)))
  expect([
    logs.has('any', { ino: 7n, birthtimeNs: 1_700_000_000_000_000_000n }),
    logs.has('any', { ino: 7n, birthtimeNs: 1n }),
    logs.has('sub/share.log', { ino: 9n, birthtimeNs: 0n }),
    logs.has('other', { ino: 9n, birthtimeNs: 0n }),
  ]).toEqual([true, false, true, false])
})

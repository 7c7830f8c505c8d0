import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { chmodSync, mkdirSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { importer } from 'ipfs-unixfs-importer'
import { describe, expect, test } from 'vitest'
import { listShared } from '../../src/files/scan/listing.js'
import { Selection } from '../../src/files/scan/selection.js'
import { ODD_NAMES, writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { contentsOf, eventually, importFolder, MIB } from './support.js'

const sharedPaths = async (path, options) =>
  Object.keys(await contentsOf((await importFolder(path, options)).folder)).sort()

async function referenceRoot(files) {
  const entries = Object.entries(files).map(([path, text]) => ({
    path,
    content: Buffer.from(text),
  }))
  const options = { profile: 'unixfs-v1-2025', wrapWithDirectory: true }
  const results = []
  for await (const result of importer(entries, { put: (cid) => cid }, options)) results.push(result)
  return results.at(-1).cid.toString()
}

describe('the root is that of ipfs-unixfs-importer', () => {
  const sharded = Array.from({ length: 1_200 }, (_, i) => [`big/${'n'.repeat(200)}${i}`, `${i}`])
  test.each([
    ['no file', {}],
    ['nested folders', { 'a/b/c': 'c', 'a/d': 'd', e: '' }],
    ['files around the chunk size', { a: randomBytes(MIB), b: randomBytes(2 * MIB + 1) }],
    ['a sharded folder', Object.fromEntries(sharded)],
  ])('for %s', async (_name, files) => {
    const { folder } = await importFolder(writeFiles(temporaryFolder(), files))
    expect(folder.root.toString()).toBe(await referenceRoot(files))
  })
})

test('odd names and empty folders come through unchanged', async () => {
  const names = [...ODD_NAMES, 'line\nbreak', 'escape\u001b[2J']
  const files = Object.fromEntries(names.map((name) => [`odd/${name}`, name]))
  const path = writeFiles(temporaryFolder(), files)
  mkdirSync(join(path, 'empty'))
  const { folder } = await importFolder(path)
  expect(await contentsOf(folder)).toEqual({ ...files, odd: null, empty: null })
})

test('a symbolic link is shared as a link, and what it points at is not', async () => {
  const outside = writeFiles(temporaryFolder(), { secret: 'secret' })
  const path = temporaryFolder()
  symlinkSync(join(outside, 'secret'), join(path, 'file'))
  symlinkSync(outside, join(path, 'folder'))
  symlinkSync('.', join(path, 'loop'))
  const { folder } = await importFolder(path)
  expect(await contentsOf(folder)).toEqual({
    file: `-> ${outside}/secret`,
    folder: `-> ${outside}`,
    loop: '-> .',
  })
  expect(folder.blocks.size).toBe(4)
})

test.runIf(process.platform === 'linux')(
  'a pipe and an undecodable name are reported',
  async () => {
    const path = writeFiles(temporaryFolder(), { kept: 'kept' })
    execFileSync('mkfifo', [join(path, 'pipe')])
    writeFileSync(Buffer.from(`${path}/caf\xe9`, 'latin1'), 'latin-1')
    const { folder, skipped } = await importFolder(path)
    expect(await contentsOf(folder)).toEqual({ kept: 'kept' })
    expect(skipped.sort()).toEqual([
      'caf\ufffd: its name is not valid UTF-8',
      'pipe: it is a pipe, socket or device',
    ])
  },
)

test('a large file is imported without holding its data', async () => {
  const path = writeFiles(temporaryFolder(), { large: '' })
  truncateSync(join(path, 'large'), 200 * MIB)
  const before = process.memoryUsage().arrayBuffers
  let peak = 0
  const timer = setInterval(() => (peak = Math.max(peak, process.memoryUsage().arrayBuffers)), 1)
  const { folder } = await importFolder(path).finally(() => clearInterval(timer))
  expect(folder.bytes).toBe(200 * MIB)
  expect(peak).toBeGreaterThan(0)
  expect(peak - before).toBeLessThan(8 * MIB)
})

describe('selection', () => {
  const names = ['.env', '.git/config', 'a.log', 'build/x', 'src/b.log', 'src/build/y', 'src/c.ts']
  const makeFolder = () =>
    writeFiles(temporaryFolder(), Object.fromEntries(names.map((n) => [n, n])))

  test.each([
    [{}, ['.env', '.git/config']],
    [{ hidden: true }, []],
    [{ hidden: true, exclude: ['*.log'] }, ['a.log', 'src/b.log']],
    [{ hidden: true, exclude: ['build'] }, ['build/x', 'src/build/y']],
    [{ hidden: true, exclude: ['build/'] }, ['build/x', 'src/build/y']],
    [{ hidden: true, exclude: ['/build'] }, ['build/x']],
    [{ hidden: true, exclude: ['./build/**'] }, ['build/x']],
    [
      { hidden: true, exclude: ['src/*.{log,ts}', '.git'] },
      ['.git/config', 'src/b.log', 'src/c.ts'],
    ],
    [{ hidden: true, exclude: ['**/*env'] }, ['.env']],
    [{ hidden: true, privatePrefixes: ['y'] }, ['src/build/y']],
  ])('%j leaves out %j, and the listing agrees', async (options, leftOut) => {
    const path = makeFolder()
    const shared = await sharedPaths(path, options)
    expect(names.filter((name) => !shared.includes(name))).toEqual(leftOut)
    const listed = []
    for await (const entry of listShared(new Selection(path, options))) listed.push(entry.path)
    expect(listed.sort()).toEqual(shared)
  })

  test('a glob may be a full path, spell an accent either way, and match a line break', async () => {
    const files = { 'cafe\u0301': '', 'dir\n/a\n.key': '', 'sub/private': '', kept: '' }
    const path = writeFiles(temporaryFolder(), files)
    const exclude = ['caf\u00e9', '**/*.key', join(path, 'sub/private')]
    expect(await sharedPaths(path, { exclude })).toEqual(['dir\n', 'kept', 'sub'])
  })
})

test('what cannot be read is reported once, and is shared when it can be', async () => {
  const path = writeFiles(temporaryFolder(), { open: 'open', locked: 'locked', 'shut/file': '' })
  chmodSync(path, 0o755)
  chmodSync(join(path, 'locked'), 0)
  chmodSync(join(path, 'shut'), 0)
  // No mode stops root.
  const user = process.geteuid()
  if (user === 0) process.seteuid(65_534)
  const { folder, skipped } = await importFolder(path, { rescanIntervalMs: 20 })
  try {
    void folder.follow()
    const { progress } = folder
    await eventually(() => folder.progress !== progress && !folder.progress.isScanning).toBe(true)
    expect(await contentsOf(folder)).toEqual({ open: 'open' })
    expect(skipped.sort()).toEqual(['locked: permission denied', 'shut: permission denied'])
  } finally {
    process.seteuid(user)
    for (const name of ['locked', 'shut']) chmodSync(join(path, name), 0o755)
  }
  await eventually(() => folder.files).toBe(3)
})

import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { getContent, mirrorFolder, shareFolder } from '../../src/apps/index.js'
import { Staging } from '../../src/files/sync/staging.js'
import { importFolder } from '../files/support.js'
import { eventually } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

/** At the origin, in a copy, with `exec`, and with `none`. */
const MODES = {
  plain: ['664', '644', '644', '644'],
  group: ['640', '644', '644', '644'],
  tool: ['6750', '755', '755', '644'],
  empty: ['755', '755', '755', '644'],
  key: ['400', '600', '644', '644'],
  script: ['700', '700', '755', '644'],
  'closed/inner': ['644', '644', '644', '644'],
  closed: ['700', '700', '755', '755'],
  'sticky/same': ['600', '600', '644', '644'],
  sticky: ['1777', '755', '755', '755'],
}
const column = (index) =>
  Object.fromEntries(Object.entries(MODES).map(([path, modes]) => [path, modes[index]]))
const modeOf = (...path) => (fs.statSync(join(...path)).mode & 0o7777).toString(8)
const modesIn = (folder) =>
  Object.fromEntries(Object.keys(MODES).map((path) => [path, modeOf(folder, path)]))
const addressOf = (share) => share.status().addresses[0]

function useUmask(mask) {
  const before = process.umask(mask)
  onTestFinished(() => void process.umask(before))
}

function makeOrigin() {
  useUmask(0o022)
  const files = {
    plain: 'same',
    group: 'g',
    tool: randomBytes(2_500_000),
    empty: '',
    key: 'same',
    script: 's',
  }
  const folder = writeFiles(temporaryFolder(), {
    ...files,
    'closed/inner': 'i',
    'sticky/same': 'same',
  })
  for (const [path, mode] of Object.entries(column(0))) fs.chmodSync(join(folder, path), mode)
  return folder
}

async function get(share, options = {}) {
  const { path } = await getContent(addressOf(share), {
    dir: join(temporaryFolder(), 'copy'),
    ...options,
  })
  return path
}

async function startMirror(share, dir, options) {
  const events = []
  const onEvent = ({ type }) => events.push(type)
  const mirror = await mirrorFolder(addressOf(share), dir, {
    stateDir: temporaryFolder(),
    onEvent,
    ...options,
  })
  onTestFinished(() => mirror.stop())
  const inStep = () => eventually(() => mirror.status().folder.root).toBe(share.root())
  await inStep()
  return { ...mirror, events, inStep }
}

test('a copy has the modes that the reader asks for, within its umask', async () => {
  const origin = makeOrigin()
  const share = await startShare(origin)
  const copy = await get(share)
  expect(modesIn(copy)).toEqual(column(1))
  expect([modeOf(origin), modeOf(copy)]).toEqual(['700', '755'])
  expect(fs.readFileSync(join(copy, 'tool')).equals(fs.readFileSync(join(origin, 'tool')))).toBe(
    true,
  )
  expect(modesIn(await get(share, { modes: 'exec' }))).toEqual(column(2))
  expect(modesIn(await get(share, { modes: 'none' }))).toEqual(column(3))
  process.umask(0o027)
  expect(modesIn(await get(share))).toMatchObject({
    plain: '640',
    tool: '750',
    key: '600',
    sticky: '750',
  })
  process.umask(0o002)
  expect(modesIn(await get(share))).toMatchObject({
    plain: '664',
    tool: '755',
    key: '600',
    sticky: '775',
  })
})

test('a share records what it is asked to, and other entries keep their CIDs', async () => {
  const origin = makeOrigin()
  expect(modesIn(await get(await startShare(origin, { modes: 'exec' })))).toEqual(column(2))
  const [all, none] = await Promise.all(
    ['all', 'none'].map(async (modes) => (await importFolder(origin, { modes })).folder),
  )
  const differing = Object.keys(MODES).filter((path) => !all.cidAt(path).equals(none.cidAt(path)))
  expect(differing).toEqual(['tool', 'empty', 'key', 'script', 'closed', 'sticky/same', 'sticky'])

  for (const [path, mode] of Object.entries(column(3))) fs.chmodSync(join(origin, path), mode)
  fs.chmodSync(origin, 0o755)
  expect((await importFolder(origin)).folder.root).toEqual(none.root)
})

test('a single file has its mode', async () => {
  const copy = await get(await startShare(join(makeOrigin(), 'script')))
  expect(modeOf(copy)).toBe('700')
})

test('nothing is open to others while it is written', async () => {
  const share = await startShare(makeOrigin())
  const { write } = Staging.prototype
  const seen = new Set()
  const spy = vi.spyOn(Staging.prototype, 'write').mockImplementation(function (part, ...rest) {
    write.call(this, part, ...rest)
    seen.add(`${modeOf(this.path)} ${modeOf(part.path)}`)
  })
  onTestFinished(() => spy.mockRestore())
  await startMirror(share, temporaryFolder())
  expect([...seen]).toEqual(['700 600'])
})

test('a chmod alone is a new version, and sends no content', async () => {
  const origin = writeFiles(makeOrigin(), { one: randomBytes(500_000) })
  const [share, copy] = [await startShare(origin), temporaryFolder()]
  const mirror = await startMirror(share, copy)
  const before = mirror.status().update.fetchedBytes
  for (const [path, mode] of [
    ['one', '755'],
    ['tool', '600'],
    ['tool', '644'],
    ['sticky', '700'],
    ['closed', '755'],
  ]) {
    await share.change(() => fs.chmodSync(join(origin, path), mode))
    await mirror.inStep()
    expect(modeOf(copy, path)).toBe(mode)
  }
  expect(mirror.status().update.fetchedBytes - before).toBeLessThan(5_000)
  expect(mirror.events).not.toContain('set-aside')
})

test('a mirror restores modes, and takes up another choice at a restart', async () => {
  const [share, copy, stateDir] = [
    await startShare(makeOrigin()),
    temporaryFolder(),
    temporaryFolder(),
  ]
  const mirror = await startMirror(share, copy, { stateDir })
  fs.chmodSync(join(copy, 'key'), 0o644)
  await eventually(() => mirror.events).toContain('restored')
  expect(modesIn(copy)).toEqual(column(1))
  await mirror.stop()
  await (await startMirror(share, copy, { stateDir, modes: 'none' })).stop()
  expect(modesIn(copy)).toEqual(column(1))
  const { status } = await startMirror(share, copy, { stateDir, modes: 'exec' })
  expect([modesIn(copy), status().update.fetchedBytes]).toEqual([column(2), 0])
})

test('get mends the modes of equal entries, and opens none to more readers', async () => {
  const share = await startShare(makeOrigin())
  const dir = await get(share, { modes: 'none' })
  const mine = { plain: '600', tool: '600', sticky: '700' }
  for (const [path, mode] of Object.entries(mine)) fs.chmodSync(join(dir, path), mode)
  expect(modesIn(await get(share, { dir }))).toEqual({ ...column(1), ...mine, tool: '700' })
})

test('get with exec opens what the content had closed in an earlier copy, and nothing else', async () => {
  const share = await startShare(makeOrigin())
  const dir = await get(share)
  const mine = { plain: '600', tool: '700', sticky: '700' }
  for (const [path, mode] of Object.entries(mine)) fs.chmodSync(join(dir, path), mode)
  expect(modesIn(await get(share, { dir, modes: 'exec' }))).toEqual({ ...column(2), ...mine })
})

test('a disk that refuses modes gets a copy without them', async () => {
  const share = await startShare(makeOrigin())
  const spy = vi.spyOn(fs, 'chmodSync').mockImplementation(() => {
    throw Object.assign(new Error('EPERM'), { code: 'EPERM' })
  })
  syncBuiltinESMExports()
  const copy = await get(share).finally(() => {
    spy.mockRestore()
    syncBuiltinESMExports()
  })
  expect([modeOf(copy, 'closed'), fs.readFileSync(join(copy, 'script'), 'utf8')]).toEqual([
    '755',
    's',
  ])
})

test('a share says so if all of its files are owner-only', async () => {
  useUmask(0o077)
  const folder = writeFiles(temporaryFolder(), { a: 'a', 'sub/b': 'b' })
  const says = async (options) =>
    (await startShare(folder, options)).events.some(({ type }) => type === 'owner-only')
  expect([await says(), await says({ modes: 'exec' })]).toEqual([true, false])
  fs.chmodSync(join(folder, 'a'), 0o644)
  expect(await says()).toBe(false)
})

test('an unknown choice of modes is refused', async () => {
  const [folder, options] = [temporaryFolder(), { modes: 'x', peers: [] }]
  for (const call of [
    () => shareFolder(folder, options),
    () => getContent('x', options),
    () => mirrorFolder('x', folder, options),
  ]) {
    await expect(call()).rejects.toThrow(/modes must be/)
  }
})

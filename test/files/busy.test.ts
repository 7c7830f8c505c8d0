import { spawn } from 'node:child_process'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { dirname, join } from 'node:path'
import { MemoryDatastore } from 'datastore-core/memory'
import { expect, onTestFinished, test, vi } from 'vitest'
import { getContent } from '../../src/apps/index.js'
import { shareFolder } from '../../src/apps/share/share-folder.js'
import { shareVerdict } from '../../src/apps/share/verdict.js'
import { FreshFiles } from '../../src/files/scan/resting.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { hurryStall, skippingClock } from '../support/time-limits.js'
import { contentsOf, eventually, followed, followPath, idOf, importFolder, MIB } from './support.js'

const { note } = FreshFiles.prototype

/** Saves the states in turn, without end. Gives the way to stop. */
function keepSaving(file, ...states) {
  let round = 0
  let savedAtMs = 0
  function save() {
    savedAtMs = Date.now()
    fs.writeFileSync(file, states[round++ % states.length])
  }
  // A pause of this process holds up the saving too, and is not the file's rest.
  const spy = vi
    .spyOn(FreshFiles.prototype, 'note')
    .mockImplementation(function (node, stats, atMs) {
      return note.call(this, node, stats, Math.min(atMs, savedAtMs))
    })
  const timer = setInterval(save, 5)
  save()
  function stop() {
    clearInterval(timer)
    spy.mockRestore()
  }
  onTestFinished(stop)
  return stop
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
  hurryStall('busy')
  await expect(getContent(folder.root, { dir, peers: addresses })).rejects.toThrow('"busy"')
  expect(fs.existsSync(join(dir, 'busy'))).toBe(false)
}, 60_000)

test.each(['w', 'w+'])(
  'a file that a writer (%s) has cut short waits for its close',
  async (flags) => {
    const { path, folder, busy } = await followed({ dump: 'the old dump', quiet: '1' })
    const writer = fs.openSync(join(path, 'dump'), flags)
    fs.writeSync(writer, 'half')
    writeFiles(path, { quiet: '2' })
    await eventually(() => folder.blocks.has(idOf('2'))).toBe(true)
    expect(await contentsOf(folder)).toEqual({ dump: 'not served', quiet: '2' })
    expect(busy).toEqual(['dump'])
    fs.closeSync(writer)
    await eventually(() => contentsOf(folder)).toMatchObject({ dump: 'half' })
  },
)

test('a file that was emptied by an unseen writer waits longer than others', async () => {
  const { path, folder, busy } = await followed({ dump: 'old' }, { settleMs: 400 })
  const outwait = skippingClock()
  writeFiles(path, { dump: '' })
  await eventually(() => busy).toEqual(['dump'])
  await outwait(eventually(() => folder.blocks.has(idOf(''))).toBe(true))
  expect(busy).toEqual(['dump'])
})

test("another user's file that was written anew up to a buffer's end waits longer than others", async () => {
  const buffer = (letter) => letter.repeat(4096)
  const store = new MemoryDatastore()
  const path = writeFiles(temporaryFolder(), { db: buffer('a'), dump: 'a'.repeat(9000) })
  await (await importFolder(path, { store })).folder.stop()
  writeFiles(path, { db: buffer('b'), dump: buffer('c'), upload: buffer('d'), page: 'whole' })
  fs.utimesSync(join(writeFiles(path, { synced: buffer('e') }), 'synced'), 1, 1)
  const user = vi.spyOn(process, 'geteuid').mockReturnValue(process.geteuid() + 1)
  onTestFinished(() => user.mockRestore())
  const { folder, busy } = await importFolder(path, { store, settleMs: 1_000 })
  expect(busy.sort()).toEqual(['dump', 'upload'])
  await folder.stop()

  const { now } = Date
  const clock = vi.spyOn(Date, 'now').mockImplementation(() => now() + 60_000)
  onTestFinished(() => clock.mockRestore())
  expect((await importFolder(path, { store })).busy).toEqual([])
})

test('a resumed download is no log, though what its program is handed may be', async () => {
  const path = writeFiles(temporaryFolder(), { 'feed.csv': 'a,b\n', 'data.csv': 'c,d\n' })
  const curl = join(temporaryFolder(), 'curl')
  fs.symlinkSync('/bin/sh', curl)
  const [feed, data] = ['feed.csv', 'data.csv'].map((name) => fs.openSync(join(path, name), 'a'))
  const stdio = ['pipe', feed, 'pipe', data]
  const child = spawn(curl, ['-c', 'echo >&2; read line'], { stdio })
  onTestFinished(() => void child.stdin.end())
  await once(child.stderr, 'data')
  for (const descriptor of [feed, data]) fs.closeSync(descriptor)
  expect((await importFolder(path)).busy).toEqual(['data.csv'])
})

test('an open log, however it was restarted, and an open database are published as they change', async () => {
  const files = { appended: 'rotated', 'app.log': 'last run', db: 'old page' }
  const { path, folder, busy } = await followed(files)
  const open = (name, flags) => fs.openSync(join(path, name), flags)
  const [db, ...logs] = [open('db', 'r+'), open('appended', 'a'), open('app.log', 'w')]
  onTestFinished(() => [db, ...logs].forEach(fs.closeSync))
  fs.ftruncateSync(logs[0])
  fs.writeSync(db, 'new', 0)
  for (const text of ['1', '11']) {
    for (const log of logs) fs.writeSync(log, '1')
    const expected = { appended: text, 'app.log': text, db: 'new page' }
    await eventually(() => contentsOf(folder)).toEqual(expected)
  }
  expect(busy).not.toContain('app.log')
})

test.each(['before', 'after'])(
  'a new file, begun %s the start, waits for its close',
  async (when) => {
    const path = writeFiles(temporaryFolder(), { quiet: 'quiet' })
    const early = when === 'after' && (await followPath(path))
    const writer = fs.openSync(join(path, 'upload'), 'w')
    fs.writeSync(writer, Buffer.alloc(MIB))
    const { folder } = early || (await followPath(path))
    await eventually(() => folder.cidAt('upload')).toBeDefined()
    expect(folder.busy).toEqual(['upload'])
    fs.closeSync(writer)
    await eventually(() => folder.blocks.has(idOf(Buffer.alloc(MIB)))).toBe(true)
  },
)

/** Runs a program that has the file as these descriptors, and has written `text`. Gives the way to end it. */
function runWriter(file, descriptors, text) {
  const output = fs.openSync(file, 'w')
  fs.writeSync(output, text)
  const outputs = [1, 2].map((number) => (descriptors.includes(number) ? output : 'ignore'))
  const child = spawn('cat', { stdio: ['pipe', ...outputs] })
  fs.closeSync(output)
  const exit = once(child, 'exit')
  const end = () => {
    child.stdin.end()
    return exit
  }
  onTestFinished(end)
  return end
}

test('a file stays busy for as long as it is open, however little it grows', async () => {
  const path = writeFiles(temporaryFolder(), { reserved: '', resumed: 'PK\0', quiet: '1' })
  const { folder } = await followPath(path)
  const ends = [
    runWriter(join(path, 'stalled.txt'), [1], 'a line\n'),
    runWriter(join(path, 'reserved'), [1], 'a line\n'),
    runWriter(join(path, 'dump.sql'), [1, 2], 'a line\n'),
  ]
  const appenders = ['resumed', 'bundle.js'].map((name) => fs.openSync(join(path, name), 'a'))
  for (const appender of appenders) fs.writeSync(appender, 'more')
  const names = ['bundle.js', 'dump.sql', 'reserved', 'resumed', 'stalled.txt']
  await eventually(() => folder.busy.sort()).toEqual(names)

  const { now } = Date
  const clock = vi.spyOn(Date, 'now').mockImplementation(() => now() + 48 * 3_600_000)
  onTestFinished(() => clock.mockRestore())
  for (const name of names) fs.utimesSync(join(path, name), 1, 1)
  writeFiles(path, { quiet: '2' })
  await eventually(() => folder.blocks.has(idOf('2'))).toBe(true)
  expect(folder.busy.sort()).toEqual(names)

  for (const appender of appenders) fs.closeSync(appender)
  await Promise.all(ends.map((end) => end()))
  await eventually(() => folder.busy).toEqual([])
  expect(await contentsOf(folder)).toMatchObject({ resumed: 'PK\0more' })
})

test("a program's standard error is a log, after a restart of the program too", async () => {
  const { path, folder } = await followed({ 'out.txt': 'a run before the share began' })
  for (const text of ['first run', 'second']) {
    const end = runWriter(join(path, 'out.txt'), [1, 2], text)
    await eventually(() => folder.blocks.has(idOf(text))).toBe(true)
    await end()
  }
})

test('an open file that still has its published content is not busy, after a restart too', async () => {
  const store = new MemoryDatastore()
  const { path, folder } = await followed({ pid: '1', quiet: '1' }, { store })
  const writer = fs.openSync(join(path, 'pid'), fs.constants.O_WRONLY)
  onTestFinished(() => fs.closeSync(writer))
  fs.futimesSync(writer, 1, 1)
  writeFiles(path, { quiet: '2' })
  await eventually(() => contentsOf(folder)).toEqual({ pid: '1', quiet: '2' })
  await folder.stop()
  expect((await importFolder(path, { store })).busy).toEqual([])
})

test('a share of a busy single file waits for it, and after a restart keeps its name', async () => {
  const file = join(temporaryFolder(), 'dump')
  const options = { stateDir: temporaryFolder(), settleMs: 50 }
  const onEvent = ({ source }) => source === 'delay' && stop()
  const stop = keepSaving(file, '')
  const first = await shareFolder(file, { ...options, onEvent })
  const { root } = first.status().folder
  await eventually(() => first.status().naming.servers).toBeGreaterThan(0)
  await first.stop()

  const stopAgain = keepSaving(file, '')
  const events = []
  const second = await shareFolder(file, { ...options, onEvent: (event) => events.push(event) })
  onTestFinished(() => second.stop())
  await eventually(() => events).toContainEqual({ type: 'ready', root })
  expect(shareVerdict(second.status()).next).toContain('Let its writer finish')
  stopAgain()
  writeFiles(dirname(file), { dump: 'whole' })
  await eventually(() => second.status().folder.bytes).toBe(5)
})

import { once } from 'node:events'
import { chmodSync, existsSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { balanced } from 'ipfs-unixfs-importer/layout'
import { expect, onTestFinished, test, vi } from 'vitest'
import { mirrorFolder, mirrorOnce, previewMirror } from '../../../src/apps/index.js'
import { mirrorVerdict } from '../../../src/apps/mirror/verdict.js'
import { cidOf, NO_CONTENT } from '../../../src/content/unixfs/block.js'
import { HoldUp } from '../../../src/files/sync/holding-back.js'
import { openStateDatastore } from '../../../src/stores/state-datastore.js'
import { idOf } from '../../support/content.js'
import { eventually } from '../../support/dht.js'
import { writeFiles } from '../../support/files.js'
import { startOrigin } from '../../support/mirrors.js'
import { noise, snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'
import { hurryStall } from '../../support/time-limits.js'

const CHUNKS = { chunker: fixedSize({ chunkSize: 1000 }) }

/** An origin, and calls of `mirrorOnce` and `previewMirror` into one folder. */
async function setUp(files?) {
  const origin = await startOrigin()
  const dir = files ? writeFiles(temporaryFolder(), files) : join(temporaryFolder(), 'site')
  const stateDir = join(temporaryFolder(), 'state')
  const call = (run) => (options?) =>
    run(origin.holder.address, dir, { peers: origin.peers, stateDir, ...options })
  const release = async (files, options?) =>
    `${await origin.publish(await origin.blocks.import(files, options))}`
  const place = { dir, stateDir }
  return { ...origin, dir, place, release, update: call(mirrorOnce), preview: call(previewMirror) }
}

test('each version is run once it is in place, nothing is placed meanwhile, and a restart runs nothing', async () => {
  const { release, mirror, place, dir } = await setUp()
  const first = await release({ a: '1' })
  const gate = Promise.withResolvers()
  const seen = []
  async function onVersion({ root, path }) {
    const before = snapshot(path)
    await gate.promise
    seen.push([root, before, snapshot(path)])
  }
  const { running, next } = await mirror({ onVersion }, place)
  await next('mirrored', first)
  const second = await release({ a: '2', b: '2' })
  await eventually(() => running.status().update.latest).toBe(second)
  expect(mirrorVerdict(running.status()).headline).toBe('Running the command')
  gate.resolve()
  await next('ran', second)
  expect(seen).toEqual([
    [first, { a: '1' }, { a: '1' }],
    [second, { a: '2', b: '2' }, { a: '2', b: '2' }],
  ])
  await running.stop()

  rmSync(join(dir, 'a'))
  const again = await mirror({ onVersion }, place)
  await again.next('mirrored', second)
  expect(again.running.status().update.run.state).toBe('done')
  await release({ a: '1' })
  await again.next('ran', first)
  expect(seen.map(([root]) => root)).toEqual([first, second, first])
})

test('a busy file holds up the command and no other file, and alone is no cause for a run', async () => {
  const { blocks, publish, mirror, place, update, dir } = await setUp()
  const patience = vi.spyOn(HoldUp.prototype, 'isOver').mockReturnValue(false)
  onTestFinished(() => patience.mockRestore())
  const busy = cidOf(NO_CONTENT)
  const release = (page, dump) => publish(blocks.directory({ page: blocks.raw(page), dump }))
  const seen = []
  const onVersion = ({ path }) => void seen.push(snapshot(path, { own: false }))
  const { running, next } = await mirror({ onVersion }, place)
  await next('ran', await release('1', blocks.raw('old')))
  await next('held-back', await release('1', busy))
  expect(running.status().update.run.state).toBe('done')
  await next('run-waiting', await release('2', busy))
  expect(snapshot(dir, { own: false })).toEqual({ page: '2', dump: 'old' })
  await eventually(() => mirrorVerdict(running.status())).toMatchObject({
    headline: 'Behind: the command waits for a busy file',
    detail: expect.stringContaining('"dump"'),
  })
  await next('ran', await release('2', blocks.raw('new')))
  await running.stop()

  await release('3', busy)
  const options = { onVersion, onEvent: vi.fn() }
  hurryStall('dump', () => options.onEvent.mock.calls.some(([{ type }]) => type === 'held-back'))
  await expect(update(options)).rejects.toThrow(
    /^Still being written.*"dump"\. The command has not run/,
  )
  expect(seen).toHaveLength(2)
  options.onEvent.mockClear()
  await expect(update({ ...options, staleAfterMs: 1 })).rejects.toThrow(/"dump".*has run/)
  expect(seen.map(({ page, dump }) => `${page} ${dump}`)).toEqual(['1 old', '2 new', '3 new'])
})

test('a CID with a busy file ends a mirror that has a command, unless the file is ignored', async () => {
  const { blocks, holder, peers, place, dir } = await setUp()
  const root = `${blocks.directory({ page: blocks.raw('1'), dump: cidOf(NO_CONTENT) })}`
  const options = {
    peers: [...peers, holder.address],
    stateDir: place.stateDir,
    onVersion: vi.fn(),
  }
  const running = mirrorFolder(root, dir, options).then(({ closed }) => closed)
  await expect(running).rejects.toThrow(/cannot run.*"dump"/)
  await expect(mirrorOnce(root, dir, options)).rejects.toThrow(/cannot run.*"dump"/)
  expect(options.onVersion).not.toHaveBeenCalled()
  expect(await mirrorOnce(root, dir, { ...options, ignore: ['dump'] })).toMatchObject({ ran: true })
})

test('a failed run is a bad verdict, and is tried again even while a newer version cannot be had', async () => {
  const { release, publish, blocks, mirror } = await setUp()
  const root = await release({ a: '1' })
  const onVersion = vi.fn().mockRejectedValueOnce(new Error('no reload'))
  const { running, next } = await mirror({ onVersion })
  expect(await next('run-failed', root)).toMatchObject({ error: { message: 'no reload' } })
  expect(mirrorVerdict(running.status())).toMatchObject({ detail: 'no reload' })
  const lost = blocks.directory({})
  blocks.delete(idOf(lost))
  await publish(lost)
  await next('ran', root)
  expect(running.status().update.run).toEqual({ state: 'done', failedRuns: 1 })
})

test('a run that keeps a newer version waiting is ended, and one that a stop ends is due again', async () => {
  const { release, mirror, place, update } = await setUp()
  const first = await release({ a: '1' })
  const onVersion = (_, { signal }) => once(signal, 'abort').then(() => signal.throwIfAborted())
  const { running, next, all } = await mirror({ onVersion, staleAfterMs: 20 }, place)
  await next('mirrored', first)
  const second = await release({ a: '2' })
  expect((await next('run-failed', first)).error.message).toContain('newer version waiting')
  await next('mirrored', second)
  await running.stop()
  expect(all('run-failed')).toEqual([])
  expect(await update({ onVersion() {} })).toMatchObject({ root: second, ran: true })
})

test('once runs what is due, and runs a return to the last good version after a failure', async () => {
  const { release, update, dir } = await setUp()
  const onVersion = vi.fn()
  const root = await release({ a: '1' })
  expect(await update({ onVersion })).toMatchObject({ root, path: dir, files: 1, ran: true })
  expect(await update({ onVersion })).toMatchObject({ ran: false, fetchedBlocks: 0 })
  await release({ a: '2' })
  onVersion.mockRejectedValueOnce(new Error('no reload'))
  await expect(update({ onVersion })).rejects.toThrow('no reload')
  expect(snapshot(dir)).toEqual({ a: '2' })
  await release({ a: '1' })
  expect(await update({ onVersion })).toMatchObject({ root, ran: true })
})

test('once never goes back, and fails for an empty version, missing blocks or an unresolved name', async () => {
  const { release, publish, blocks, holder, update, dir } = await setUp()
  const old = await release({ a: '1' })
  const root = await release({ a: '2' })
  await update()
  await publish(old, 1)
  expect(await update()).toMatchObject({ root })
  const options = { onVersion: vi.fn() }
  await publish(blocks.directory({}))
  await expect(update(options)).rejects.toThrow('is empty')
  const lost = blocks.raw('3')
  await publish(blocks.directory({ a: lost }))
  blocks.delete(idOf(lost))
  hurryStall('a')
  await expect(update(options)).rejects.toMatchObject({
    name: 'MissingBlocksError',
  })
  await holder.node.stop()
  await expect(update({ ...options, peers: [], timeoutMs: 300 })).rejects.toMatchObject({
    name: 'NameNotFoundError',
  })
  expect(snapshot(dir, { own: false })).toEqual({ a: '2' })
  expect(options.onVersion).not.toHaveBeenCalled()
})

test('a stored record of a handled version is read', async () => {
  const { blocks, publish, update, place } = await setUp()
  await publish(blocks.raw('one'))
  const fixture = new URL('../../fixtures/mirror-handled-v1/record.json', import.meta.url)
  const record = readFileSync(fixture, 'utf8').replace('FOLDER', place.dir)
  const datastore = await openStateDatastore(place.stateDir)
  await datastore.db.put('/mirror/handled', Buffer.from(record))
  await datastore.close()
  expect(await update({ onVersion() {} })).toMatchObject({ ran: false })
})

test('adopting fetches only what differs, and sets aside what its preview listed', async () => {
  const [same, large] = [noise(50_000), noise(50_000, 1)]
  const edited = Buffer.from(large).fill(0, 20_000, 20_010)
  const local = { same, large: edited, 'old/notes': 'mine', closed: 'c' }
  const { blocks, publish, update, preview, dir, place } = await setUp(local)
  chmodSync(join(dir, 'closed'), 0o600)
  const fileOf = (data, options) =>
    blocks.import({ data }, { ...options, wrapWithDirectory: false })
  await publish(
    blocks.directory({
      same: await fileOf(same, { ...CHUNKS, layout: balanced({ maxChildrenPerNode: 10 }) }),
      large: await fileOf(large, CHUNKS),
      closed: blocks.raw('c'),
      fresh: blocks.raw('new'),
    }),
  )
  const { changes } = await preview()
  expect(changes.map(({ action, path }) => `${action} ${path}`).sort()).toEqual([
    'add fresh',
    'add large',
    'mode closed',
    'set-aside large',
    'set-aside old',
  ])
  expect(snapshot(dir)).toEqual(summaries(local))
  expect(existsSync(place.stateDir)).toBe(false)
  await expect(update()).rejects.toThrow('--adopt')

  const { ino } = statSync(join(dir, 'same'))
  const kept = {}
  const onEvent = ({ type, path, to }) => {
    if (type === 'set-aside') kept[path] = to
  }
  expect((await update({ adopt: true, onEvent })).fetchedBytes).toBeLessThan(8_000)
  expect(snapshot(dir)).toEqual(summaries({ same, large, closed: 'c', fresh: 'new' }))
  expect(statSync(join(dir, 'same')).ino).toBe(ino)
  expect(Object.keys(kept).sort()).toEqual(['large', 'old'])
  expect([readFileSync(kept.large), snapshot(kept.old)]).toEqual([edited, { notes: 'mine' }])

  await publish(blocks.directory({ fresh: blocks.raw('newer') }))
  const actions = (await preview()).changes.map(({ action }) => action)
  expect(actions).toEqual(['replace', 'remove', 'remove', 'remove'])
})

test('an empty version does not clear an adopted folder', async () => {
  const { blocks, publish, update, preview, dir } = await setUp({ a: 'mine' })
  await publish(blocks.directory({}))
  await expect(preview()).rejects.toThrow('is empty')
  await expect(update({ adopt: true })).rejects.toThrow('is empty')
  expect(snapshot(dir, { own: false })).toEqual({ a: 'mine' })
})

test('what is ignored stays through every version, and is not served', async () => {
  const { release, blocks, mirror, update, dir, place } = await setUp({ 'uploads/a': 'mine' })
  const ignore = ['uploads/', '*.log']
  await release({ 'uploads/a': 'theirs', 'app/x': 'x', 'cache/c': 'c' })
  await update({ ignore })
  writeFiles(dir, { 'app/run.log': 'log', 'new/b.log': 'log', 'new/stray': 'stray' })
  ignore.push('cache')
  const root = await release({ 'cache/c': 'c', 'uploads/big': noise(5000), index: 'i' }, CHUNKS)
  const { running, next, all } = await mirror({ ignore }, place)
  await next('mirrored', root)
  const ignored = { 'uploads/a': 'mine', 'app/run.log': 'log', 'new/b.log': 'log', 'cache/c': 'c' }
  expect(snapshot(dir)).toEqual({ ...ignored, index: 'i' })
  expect(all('set-aside').map(({ path }) => path)).toEqual(['new/stray'])
  const isServed = (text) => running.inspect(blocks.raw(text)) !== undefined
  expect(['i', 'c', 'mine', 'theirs', 'log'].filter(isServed)).toEqual(['i'])
  await running.stop()
  expect(await update({ ignore })).toMatchObject({ fetchedBlocks: 0 })

  await release({ app: 'a file now' })
  await expect(update({ ignore })).rejects.toThrow('holds what is ignored')
  expect(snapshot(dir, { own: false })).toEqual({ ...ignored, index: 'i' })
})

test('the ignore list is remembered until it is replaced or cleared', async () => {
  const mine = { 'uploads/u': 'u', log: 'l' }
  const { release, update, preview, dir } = await setUp(mine)
  await release({ a: '1' })
  await update({ ignore: ['uploads/', 'log'], adopt: true })
  expect((await preview()).changes).toEqual([])
  expect((await preview({ ignore: [] })).changes).toHaveLength(2)
  await update()
  expect(snapshot(dir)).toEqual({ ...mine, a: '1' })
  await update({ ignore: ['log'] })
  expect(snapshot(dir)).toEqual({ log: 'l', a: '1' })
  await update({ ignore: [] })
  writeFiles(dir, { log: 'again' })
  await update()
  expect(snapshot(dir)).toEqual({ a: '1' })
})

test('a stored ignore list is read', async () => {
  const mine = { 'uploads/u': 'u', cache: 'c' }
  const { release, update, place, dir } = await setUp(mine)
  await release({ a: '1' })
  const fixture = new URL('../../fixtures/mirror-ignore-v1/record.json', import.meta.url)
  const datastore = await openStateDatastore(place.stateDir)
  await datastore.db.put('/mirror/ignore', readFileSync(fixture))
  await datastore.close()
  await update()
  expect(snapshot(dir)).toEqual({ ...mine, a: '1' })
})

test('a preview has the old and the new mode', async () => {
  const { release, preview, dir } = await setUp({ a: '1' })
  chmodSync(join(dir, 'a'), 0o600)
  await release({ a: '1' })
  expect((await preview()).changes).toEqual([
    { action: 'mode', path: 'a', oldMode: '600', newMode: '644' },
  ])
})

test('another name or path is refused until it adopts the folder, and a CID is taken', async () => {
  const { release, update, holder, peers, dir, place } = await setUp()
  const blog = await startOrigin()
  await blog.publish(await blog.blocks.import({ post: 'post' }))
  const from = (target, options?) =>
    mirrorOnce(target, dir, { peers, stateDir: place.stateDir, ...options })
  const old = await release({ 'shop/cart': 'old' })
  await release({ 'shop/cart': 'new' })
  await update()
  await from(old, { peers: [...peers, holder.address] })
  const refusal = /mirror of \/ipns\/k51.*--adopt/
  await expect(from(blog.holder.address)).rejects.toThrow(refusal)
  await expect(from(`${holder.address}/shop`)).rejects.toThrow(refusal)
  expect(snapshot(dir)).toEqual({ 'shop/cart': 'old' })
  await from(blog.holder.address, { adopt: true })
  await from(blog.holder.address)
  await expect(update()).rejects.toThrow(refusal)
  expect(snapshot(dir)).toEqual({ post: 'post' })
})

test('adopting sets aside the files of another name, as its preview lists, and reuses their blocks', async () => {
  const { release, holder, peers, dir, place } = await setUp()
  const blog = await startOrigin()
  // With one last name, the two targets differ only in whose they are.
  const from = (run, { address }, options?) =>
    run(`${address}/site`, dir, { peers, stateDir: place.stateDir, ...options })
  const moved = noise(50_000)
  await release({ 'site/same': 's', 'site/index': 'shop', 'site/shop/cart': 'c', 'site/a': moved })
  await from(mirrorOnce, holder)
  const publish = async (files) => blog.publish(await blog.blocks.import(files))
  await publish({ 'site/same': 's', 'site/index': 'blog', 'site/b': moved })
  const kept = {}
  const onEvent = ({ type, path, to }) => {
    if (type === 'set-aside') kept[path] = to
  }
  const { changes } = await from(previewMirror, blog.holder, { adopt: true })
  expect(changes.map(({ action, path }) => `${action} ${path}`).sort()).toEqual([
    'add b',
    'add index',
    'set-aside a',
    'set-aside index',
    'set-aside shop',
  ])
  const { fetchedBytes } = await from(mirrorOnce, blog.holder, { adopt: true, onEvent })
  expect(fetchedBytes).toBeLessThan(1_000)
  expect(snapshot(dir)).toEqual(summaries({ same: 's', index: 'blog', b: moved }))
  expect(Object.keys(kept).sort()).toEqual(['a', 'index', 'shop'])
  expect([readFileSync(kept.index, 'utf8'), snapshot(kept.shop)]).toEqual(['shop', { cart: 'c' }])

  // From then on they are this name's, even if the flag stays in a script.
  await publish({ 'site/index': 'newer' })
  await from(mirrorOnce, blog.holder, { adopt: true, onEvent })
  expect([Object.keys(kept).length, readFileSync(kept.index, 'utf8')]).toEqual([3, 'shop'])
  expect(snapshot(dir)).toEqual({ index: 'newer' })
})

test('a stored name is read, and guards only a folder that has files', async () => {
  const { release, update, place, dir } = await setUp()
  await release({ a: '1' })
  await update()
  const fixture = new URL('../../fixtures/mirror-source-v1/record.json', import.meta.url)
  const datastore = await openStateDatastore(place.stateDir)
  await datastore.db.put('/mirror/source', readFileSync(fixture))
  await datastore.close()
  await expect(update()).rejects.toThrow('--adopt')
  rmSync(join(dir, 'a'))
  expect(await update()).toMatchObject({ files: 1 })
})

test('other modes or another command are run once, and a skipped run is reported', async () => {
  const { release, update } = await setUp()
  const root = await release({ a: '1' })
  const events = []
  const options = { onVersion() {}, onEvent: (event) => events.push(event) }
  const changed = { ...options, modes: 'exec', onVersionId: 'other' }
  const ran = []
  for (const each of [options, { ...options, modes: 'exec' }, changed, {}, changed])
    ran.push((await update(each)).ran)
  expect(ran).toEqual([true, true, true, false, false])
  await release({ a: '2' })
  await update(changed)
  expect(events.filter(({ type }) => type === 'run-skipped')).toEqual([
    { type: 'run-skipped', root },
  ])
})

test('published paths that are ignored are named, and a leading slash keeps to the top', async () => {
  const { release, update, preview, dir } = await setUp({ 'uploads/u': 'mine' })
  const root = await release({ 'docs/uploads/guide': 'guide', a: '1' })
  const events = []
  const onEvent = (event) => event.type === 'ignored' && events.push(event)
  await preview({ ignore: ['uploads/'], onEvent })
  await update({ ignore: ['uploads/'], onEvent })
  await update({ ignore: ['/uploads'], onEvent })
  const named = { type: 'ignored', root, count: 1, paths: ['docs/uploads'] }
  expect(events).toEqual([named, named])
  expect(snapshot(dir)).toEqual({ 'docs/uploads/guide': 'guide', a: '1', 'uploads/u': 'mine' })
})

test('a preview beside a running mirror says to stop that', async () => {
  const { mirror, preview, place } = await setUp()
  await mirror({}, place)
  await expect(preview()).rejects.toThrow('Stop the mirror')
})

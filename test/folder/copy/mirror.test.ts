import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { multiaddr } from '@multiformats/multiaddr'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { encode as lengthPrefixed } from 'it-length-prefixed'
import { writer } from 'protons-runtime'
import { expect, onTestFinished, test, vi } from 'vitest'
import { getContent, shareFolder } from '../../../src/apps/index.js'
import { BITSWAP_PROTOCOL } from '../../../src/content/bitswap/messages.js'
import { Holdings } from '../../../src/files/sync/holdings.js'
import { Swap } from '../../../src/files/sync/swap.js'
import { NameServers } from '../../../src/net/names/servers.js'
import { openStateDatastore } from '../../../src/stores/state-datastore.js'
import { cidOf } from '../../support/cids.js'
import { Blocks, startHolder } from '../../support/content.js'
import { eventually, startTestnet } from '../../support/dht.js'
import { writeFiles } from '../../support/files.js'
import { startMirror, startOrigin } from '../../support/mirrors.js'
import { startClient, startShare } from '../../support/shares.js'
import { noise, snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'

const disk = vi.hoisted(() => ({ freeBytes: undefined }))

vi.mock('node:fs', async (importOriginal) => {
  const real = await importOriginal()
  const statfsSync = (path) => ({
    ...real.statfsSync(path),
    ...(disk.freeBytes && { bsize: 1, bavail: disk.freeBytes() }),
  })
  return { ...real, statfsSync }
})

const CHUNKS = { chunker: fixedSize({ chunkSize: 1000 }) }
const V0 = { ...CHUNKS, cidVersion: 0, rawLeaves: false }
const LARGE = noise(30_000)
const FILES = { 'index.html': 'one', 'sub/large.bin': LARGE }

test('with the share stopped and the server wiped, a restarted mirror gives the name and every file', async () => {
  const testnet = await startTestnet(1)
  const folder = writeFiles(temporaryFolder(), FILES)
  const share = await shareFolder(folder, {
    peers: testnet.addresses.map(String),
    stateDir: temporaryFolder(),
  })
  onTestFinished(() => share.stop())
  const {
    name,
    folder: { root },
  } = share.status()
  const first = await startMirror(name, { peers: testnet.addresses.map(String) })
  await first.next('mirrored', root)
  expect(snapshot(first.dir)).toEqual(snapshot(folder))
  await Promise.all([share.stop(), first.running.stop(), testnet.stop()])

  const peers = (await startTestnet(1)).addresses.map(String)
  const second = await startMirror(name, { peers }, first)
  await second.next('mirrored', root)
  const { path } = await getContent(name, { dir: temporaryFolder(), peers })
  expect(snapshot(path)).toEqual(snapshot(folder))
  await eventually(() => second.running.status()).toMatchObject({
    findable: true,
    update: { state: 'in-step', fetchedBlocks: 0 },
    serving: { readers: 1 },
  })
})

test.each([
  ['raw leaves', CHUNKS],
  ['CIDv0', V0],
])('an update of %s fetches only what the folder lacks', async (_, layout) => {
  const { blocks, holder, publish, mirror } = await startOrigin()
  const first = await publish(await blocks.import(FILES, layout))
  const { dir, next, running } = await mirror()
  await next('mirrored', first)
  const old = new Set(blocks.keys())
  holder.served.length = 0
  // A rename, a copy, an append, and a file and a folder that trade places.
  const files = {
    'index.html/moved.bin': LARGE,
    'twin.bin': LARGE,
    sub: Buffer.concat([LARGE, noise(10, 1)]),
  }
  await next('mirrored', await publish(await blocks.import(files, layout)))
  expect(snapshot(dir)).toEqual(summaries(files))
  expect(holder.served.toSorted()).toEqual([...blocks.keys()].filter((id) => !old.has(id)).sort())
  expect(running.inspect(first)).toBeUndefined()
})

test('files are swapped in only when all are here, and two mirrors with half each are enough', async () => {
  const { blocks, holder, publish, mirror, peers } = await startOrigin()
  const first = await publish(await blocks.import({ old: 'old' }))
  const root = await blocks.import(FILES, CHUNKS)
  const leaves = [...blocks.keys()].filter((id) => blocks.get(id).length === 1000)
  const halves = []
  for (const half of [0, 1]) {
    holder.read = async (id) => (leaves.indexOf(id) % 2 === half ? undefined : blocks.get(id))
    const each = await mirror()
    if (half === 0) await each.next('mirrored', first).then(() => publish(root))
    await eventually(() => each.running.status().update.progress?.writtenBytes).toBe(15_003)
    expect(snapshot(each.dir, { own: false })).toEqual(half === 0 ? { old: 'old' } : {})
    await each.running.stop()
    halves.push(each)
  }
  await holder.node.stop()
  const mirrors = await Promise.all(halves.map((place) => mirror({}, place)))
  const { path } = await getContent(`${root}`, { dir: temporaryFolder(), peers })
  expect(snapshot(path)).toEqual(summaries(FILES))
  for (const { next, dir, running } of mirrors) {
    await next('mirrored', root)
    expect(snapshot(dir)).toEqual(summaries(FILES))
    expect(running.status().update.fetchedBlocks).toBe(15)
  }
})

test('it takes no older version after a restart, no hostile one, and an empty one only if allowed', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const root = await publish(await blocks.import(FILES), 5)
  const first = await mirror()
  await first.next('mirrored', root)
  await first.running.stop()
  await publish(await blocks.import({ older: 'older' }), 4)
  const second = await mirror({}, first)
  await second.next('announced', root)
  await second.next('update-failed', await publish(blocks.directory({ '..': blocks.raw('x') }), 6))
  expect(second.running.status().update).toMatchObject({
    state: 'failed',
    problem: expect.stringContaining('".."'),
  })
  const empty = await publish(blocks.directory({ mount: blocks.directory({}) }), 7)
  await second.next('empty-refused', empty)
  expect(second.all('mirrored')).toEqual([{ type: 'mirrored', root: `${root}` }])
  await second.running.stop()
  const third = await mirror({}, first)
  await third.next('empty-refused', empty)
  await third.next('mirrored', root)
  expect(snapshot(first.dir)).toEqual(summaries(FILES))
  await third.running.stop()
  await (await mirror({ allowEmpty: true }, first)).next('mirrored', empty)
  expect(snapshot(first.dir)).toEqual({ mount: 'an empty folder' })
})

test('local changes are set aside, and nothing is written through a link', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const root = await publish(
    await blocks.import({ ...FILES, 'gone/file': 'gone', deleted: 'back' }, CHUNKS),
  )
  const { dir, next, all, stateDir, running } = await mirror()
  await next('mirrored', root)
  const outside = temporaryFolder()
  writeFiles(dir, { 'index.html': 'ONE', 'gone/notes': 'my notes' })
  writeFileSync(Buffer.concat([Buffer.from(`${dir}/`), Buffer.of(0xff)]), 'odd')
  rmSync(join(dir, 'deleted'))
  renameSync(join(dir, 'sub'), join(outside, 'sub'))
  symlinkSync(join(outside, 'sub'), join(dir, 'sub'))
  const files = { 'index.html': 'two', 'sub/large.bin': 'small', deleted: 'back' }
  await next('mirrored', await publish(await blocks.import(files)))
  expect(snapshot(dir, { own: false })).toEqual(summaries(files))
  expect(snapshot(outside)).toEqual(summaries({ 'sub/large.bin': LARGE }))
  const kept = Object.fromEntries(all('set-aside').map(({ path, to }) => [path, to]))
  expect(Object.keys(kept).sort()).toEqual(['gone/notes', 'index.html', 'sub', '\ufffd'])
  expect(readFileSync(kept['index.html'], 'utf8')).toBe('ONE')
  expect(readFileSync(kept['gone/notes'], 'utf8')).toBe('my notes')

  // With no new version too. A look between the changes and the version may have restored already.
  const restored = all('restored').length
  writeFiles(dir, { 'index.html': 'TWO' })
  await eventually(() => all('restored')).toHaveLength(restored + 1)
  expect(snapshot(dir, { own: false })).toEqual(summaries(files))
  expect(readFileSync(all('set-aside').at(-1).to, 'utf8')).toBe('TWO')
  expect(readFileSync(kept['index.html'], 'utf8')).toBe('ONE')

  // None lies in the folder, and a restart still knows them.
  expect(snapshot(dir)).toEqual(summaries(files))
  const newest = { path: 'index.html', to: all('set-aside').at(-1).to }
  await running.stop()
  const { setAsideFiles } = (await mirror({}, { dir, stateDir })).running.status().update
  expect(setAsideFiles[0]).toEqual(newest)
  expect(setAsideFiles.map(({ to }) => to).sort()).toEqual(
    [newest.to, ...Object.values(kept)].sort(),
  )
})

test('the stored format 1, which names no disk, waits for a folder that is not as it was', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const root = await publish(await blocks.import(FILES))
  const place = { dir: realpathSync(temporaryFolder()), stateDir: temporaryFolder() }
  const datastore = await openStateDatastore(place.stateDir)
  const record = { version: 1, path: place.dir, identity: '2 1' }
  await datastore.db.put('/mirror/folder', Buffer.from(JSON.stringify(record)))
  await datastore.close()
  const { next } = await mirror({}, place)
  expect((await next('update-failed')).reason).toContain('its disk may not be mounted')
  expect(readdirSync(place.dir)).toEqual([])
  mkdirSync(join(place.dir, '.softstate-parts'))
  await next('mirrored', root)
})

test('the stored format 2 waits for its disk, and keeps what the last release set aside', async () => {
  const fixture = new URL('../../fixtures/mirror-folder-v2/state.json', import.meta.url)
  const { record, folder, state } = JSON.parse(readFileSync(fixture, 'utf8'))
  const { blocks, publish, mirror } = await startOrigin()
  const root = await publish(await blocks.import(FILES))
  const mount = temporaryFolder()
  const place = { dir: join(mount, 'site'), stateDir: writeFiles(temporaryFolder(), state) }
  const datastore = await openStateDatastore(place.stateDir)
  await datastore.db.put('/mirror/folder', Buffer.from(record.replaceAll('MOUNT', mount)))
  await datastore.close()
  const first = await mirror({}, place)
  expect((await first.next('update-failed')).reason).toContain(`${mount} is not mounted`)
  expect(readdirSync(mount)).toEqual([])
  await first.running.stop()

  writeFiles(place.dir, folder)
  mkdirSync(join(place.dir, '.softstate-parts'))
  const { next, running } = await mirror({}, place)
  await next('mirrored', root)
  expect(snapshot(place.dir)).toEqual(summaries(FILES))
  const { setAsideFiles } = running.status().update
  expect(setAsideFiles.map(({ path, to }) => [path, readFileSync(to, 'utf8')])).toEqual([
    ['index.html', 'in the state folder'],
    ['sub/notes', 'in the folder'],
  ])
})

test('a name that points to no CID gives one warning, and is not looked up over and over', async () => {
  const { blocks, holder, publish, signed, mirror } = await startOrigin()
  const root = await publish(await blocks.import(FILES))
  const { next, all, running, dir } = await mirror()
  await next('mirrored', root)
  await publish('/ipns/example.org')
  await eventually(() => running.status().naming.problem).toContain('and not to a CID')
  const servers = new NameServers(holder.node.services.dht, holder.node.peerId)
  const { signal } = new AbortController()
  for (const { server } of await servers.ask(signal)) await servers.put(server, signed(), signal)
  await running.stop()

  const ask = vi.spyOn(NameServers.prototype, 'ask')
  onTestFinished(() => ask.mockRestore())
  const second = await mirror({}, { dir, stateDir: running.stateDir })
  await second.next('findable', root)
  await eventually(() => second.running.status().naming.asked).toBeGreaterThan(0)
  ask.mockClear()
  // A retry would have come within this time.
  await expect(vi.waitUntil(() => ask.mock.calls.length > 1, 6_000)).rejects.toThrow('Timed out')
  for (const warnings of [all('name-not-found'), second.all('name-not-found')])
    expect(warnings.filter(({ reason }) => reason.includes('not to a CID'))).toHaveLength(1)
  await second.next('mirrored', await publish(await blocks.import({ a: 'again' })))
  expect(second.running.status().naming.problem).toBeUndefined()
})

test("a version's link is not followed by the next version's folder", async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const outside = writeFiles(temporaryFolder(), { file: 'mine' })
  const { dir, next, all } = await mirror()
  for (const entry of [
    blocks.symlink(outside),
    blocks.directory({ file: blocks.raw('theirs') }),
    blocks.symlink(outside),
  ]) {
    await next('mirrored', await publish(blocks.directory({ entry })))
  }
  await next('mirrored', await publish(blocks.raw('one file')))
  expect(Object.values(snapshot(dir))).toEqual(['one file'])
  expect(snapshot(outside)).toEqual({ file: 'mine' })
  expect(all('set-aside')).toEqual([])
})

test("what a version's link leads to is not taken for the files that were there", async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const outside = writeFiles(temporaryFolder(), { file: 'the same' })
  const file = blocks.raw('the same')
  const { next, running } = await mirror()
  for (const entry of [blocks.directory({ file }), blocks.symlink(outside)])
    await next('mirrored', await publish(blocks.directory({ entry })))
  expect(running.inspect(file)).toBeUndefined()
})

/** A folder with one file, of which `held` can be fetched and the last byte cannot. */
function unfinishable(blocks, seed) {
  const held = blocks.raw(noise(10_000, seed))
  const file = blocks.file([
    [held, 10_000],
    [new Blocks().raw('?'), 1],
  ])
  return { held, root: blocks.directory({ file }) }
}

test('what was fetched of a version that the origin takes back is deleted, and not served', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const first = await publish(await blocks.import(FILES))
  const { dir, next, running } = await mirror()
  await next('mirrored', first)
  const { held, root } = unfinishable(blocks, 1)
  await publish(root)
  await eventually(() => running.inspect(held)).toBeDefined()
  await next('restored', await publish(first))
  expect([running.inspect(held), running.inspect(root)]).toEqual([undefined, undefined])
  expect(snapshot(dir)).toEqual(summaries(FILES))
})

test('the parts of abandoned versions do not pile up, and make way when room is short', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const { dir, next, all, running } = await mirror()
  const versions = [1, 2, 3, 4, 5].map((seed) => unfinishable(blocks, seed))
  for (const { held, root } of versions) {
    await publish(root)
    await eventually(() => running.inspect(held)).toBeDefined()
  }
  const isHeld = ({ held }) => running.inspect(held) !== undefined
  expect(versions.map(isHeld)).toEqual([false, false, true, true, true])
  const parts = () => readdirSync(join(dir, '.softstate-parts')).length
  expect(parts()).toBe(3)

  disk.freeBytes = () => 45_000 - 10_000 * parts()
  onTestFinished(() => void Object.assign(disk, { freeBytes: undefined }))
  await next('mirrored', await publish(await blocks.import(FILES)))
  expect(all('update-failed')).toEqual([])
})

test('with the origin down, a file that is put back ends the wait for it', async () => {
  const { blocks, holder, publish, mirror } = await startOrigin()
  const root = await publish(await blocks.import(FILES, CHUNKS))
  const { dir, next, running } = await mirror()
  await next('mirrored', root)
  await holder.node.stop()
  const away = join(temporaryFolder(), 'sub')
  renameSync(join(dir, 'sub'), away)
  await eventually(() => running.status().update.progress?.files).toBe(1)
  renameSync(away, join(dir, 'sub'))
  await next('restored', root)
  expect(snapshot(dir)).toEqual(summaries(FILES))
  expect(running.inspect(blocks.raw(LARGE.subarray(0, 1000)))).toBeDefined()
})

test('a swap that was cut short is finished, though a newer version cannot be had', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const first = await mirror()
  await first.next('mirrored', await publish(await blocks.import({ a: '1a', b: '1b' })))
  const newest = unfinishable(blocks, 1).root
  const { make } = Swap.prototype
  const spy = vi.spyOn(Swap.prototype, 'make').mockImplementation(async function (changes) {
    await make.call(this, changes.slice(0, 1))
    await publish(newest)
    await eventually(() => first.running.status().update.latest).toBe(`${newest}`)
    void first.running.stop()
    throw new Error('cut short')
  })
  onTestFinished(() => spy.mockRestore())
  const root = await publish(await blocks.import({ a: '2a', b: '2b' }))
  await first.running.closed
  spy.mockRestore()
  expect(snapshot(first.dir, { own: false })).toEqual({ a: '2a', b: '1b' })

  const { next, running } = await mirror({}, first)
  await next('mirrored', root)
  await next('fetching', newest)
  expect(snapshot(first.dir, { own: false })).toEqual({ a: '2a', b: '2b' })
  expect(running.status().folder).toMatchObject({ root: `${root}`, files: 2 })
})

test('a folder that has files and is not its own is refused, also at the path of an earlier mirror', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  await publish(await blocks.import(FILES))
  const place = await mirror()
  await place.next('mirrored')
  await place.running.stop()
  await expect(mirror({}, { dir: place.dir })).rejects.toThrow("is not this mirror's own")
  renameSync(place.dir, `${place.dir}.old`)
  mkdirSync(place.dir)
  writeFiles(place.dir, { 'index.html': 'my own site' })
  await expect(mirror({}, place)).rejects.toThrow("is not this mirror's own")
  expect(snapshot(place.dir)).toEqual({ 'index.html': 'my own site' })
  const stateDir = join(place.dir, 'state')
  await expect(mirror({}, { dir: place.dir, stateDir })).rejects.toThrow('one in the other')
  expect(existsSync(stateDir)).toBe(false)
})

test('the stored format 1 resumes its update, and a later format is refused', async () => {
  const fixture = new URL('../../fixtures/copy-v1/mid-update.json', import.meta.url)
  const { name, files, records } = JSON.parse(readFileSync(fixture, 'utf8'))
  const place = { dir: writeFiles(temporaryFolder(), files), stateDir: temporaryFolder() }
  async function store(entries) {
    const datastore = await openStateDatastore(place.stateDir)
    for (const [key, text] of Object.entries(entries)) {
      const encoding = key.startsWith('/node/') ? 'hex' : 'utf8'
      await datastore.db.put(key, Buffer.from(text.replace('FOLDER', place.dir), encoding))
    }
    await datastore.close()
  }
  await store(records)
  const blocks = new Blocks()
  blocks.node({ type: 'file', data: Buffer.from('LACK') })
  const { address } = await startHolder(await startTestnet(1), blocks)
  const { next, all, running } = await startMirror(name, { peers: [address] }, place)
  await next('mirrored', JSON.parse(records[`/mirror/name/${name}`]).root)
  expect(snapshot(place.dir)).toEqual({ 'sub/kept': 'it stays', new: 'halfLACK' })
  expect(all('set-aside')).toEqual([])
  await running.stop()
  await store({ '/copy-format': '{"version":2}' })
  await expect(startMirror(name, { peers: [address] }, place)).rejects.toThrow('a newer softstate')
})

test('a block that is asked for once, in a shortage of descriptors, is sent after it', async () => {
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'wanted' }))
  const { running, next } = await startMirror(share.status().addresses[0])
  await next('mirrored')
  const read = vi.spyOn(Holdings.prototype, 'read')
  onTestFinished(() => read.mockRestore())
  for (let tries = 0; tries < 3; tries++) {
    read.mockImplementationOnce(() => {
      throw Object.assign(new Error('too many open files'), { code: 'EMFILE' })
    })
  }

  const reader = await startClient()
  await reader.handle(BITSWAP_PROTOCOL, () => {})
  const entry = writer().uint32(10).bytes(cidOf('wanted').bytes).finish()
  const wantlist = writer().uint32(10).bytes(entry).finish()
  const stream = await reader.dialProtocol(
    multiaddr(running.status().addresses[0]),
    BITSWAP_PROTOCOL,
  )
  stream.send(lengthPrefixed.single(writer().uint32(10).bytes(wantlist).finish()))
  await eventually(() => running.status().serving.blocks).toBe(1)
  expect(read).toHaveBeenCalledTimes(4)
})

import { renameSync, rmSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { expect, test, vi } from 'vitest'
import { mirrorOnce } from '../../../src/apps/index.js'
import { servePatches } from '../../../src/content/patch/responder.js'
import { NameServers } from '../../../src/net/names/servers.js'
import { startHolder } from '../../support/content.js'
import { eventually } from '../../support/dht.js'
import { writeFiles } from '../../support/files.js'
import { startMirror, startOrigin } from '../../support/mirrors.js'
import { startShare, testSignal } from '../../support/shares.js'
import { noise, snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'

const OLD = noise(3_000_000)
const EDITED = Buffer.concat([OLD.subarray(0, 999), Buffer.from('new'), OLD.subarray(999)])
const CHUNKS = { chunker: fixedSize({ chunkSize: 256 * 1024 }) }
const LITTLE_BYTES = 50_000

/** An origin that patches what `mayRead` lets it, and a call of `mirrorOnce` into one folder. */
async function setUp({ files = {}, mayRead = () => true, place } = {}) {
  const origin = await startOrigin()
  const { blocks, holder, peers } = origin
  const read = async (id) => (mayRead() ? blocks.get(id) : undefined)
  await servePatches(holder.node, { has: (id) => blocks.has(id), read }, () => {})
  const { dir, stateDir } = place ?? {
    dir: writeFiles(temporaryFolder(), files),
    stateDir: temporaryFolder(),
  }
  const release = async (files) => origin.publish(await blocks.import(files, CHUNKS))
  async function update(files, options = {}) {
    await release(files)
    const { fetchedBytes } = await mirrorOnce(holder.address, dir, { peers, stateDir, ...options })
    expect(snapshot(dir)).toEqual(summaries(files))
    return fetchedBytes
  }
  return { ...origin, dir, stateDir, release, update }
}

test('a mirror patches from a share in its closed group', async () => {
  const folder = writeFiles(temporaryFolder(), { data: OLD })
  const share = await startShare(folder, { closed: true })
  const [address] = share.status().addresses
  const first = await startMirror(address, {})
  await first.next('mirrored', share.root())
  const before = first.running.status().update.fetchedBytes
  const root = await share.change(() => writeFileSync(join(folder, 'data'), EDITED))
  await first.next('mirrored', root)
  expect(share.status().closedGroup).toBe(true)
  expect(snapshot(first.dir)).toEqual(summaries({ data: EDITED }))
  expect(first.running.status().update.fetchedBytes - before).toBeLessThan(LITTLE_BYTES)
})

test('a mirror patches from another that is named', async () => {
  const { blocks, holder, publish, signed, mirror, peers } = await startOrigin()
  const [dir, stateDir] = [temporaryFolder(), temporaryFolder()]
  await publish(await blocks.import({ data: OLD }, CHUNKS))
  await mirrorOnce(holder.address, dir, { peers, stateDir })
  const root = await publish(await blocks.import({ data: EDITED }, CHUNKS))
  const other = await mirror()
  await other.next('mirrored', root)
  const servers = new NameServers(holder.node.services.dht, holder.node.peerId)
  const signal = testSignal()
  for (const { server } of await servers.ask(signal)) await servers.put(server, signed(), signal)
  await holder.node.stop()
  const options = { peers: [...peers, ...other.running.status().addresses], stateDir }
  const { fetchedBytes } = await mirrorOnce(`/ipns/${holder.node.peerId}`, dir, options)
  expect(snapshot(dir)).toEqual(summaries({ data: EDITED }))
  expect(fetchedBytes).toBeLessThan(LITTLE_BYTES)
})

test('a holder that is neither the origin nor named is asked nothing about an older file', async () => {
  const { testnet, blocks, holder, publish, peers } = await startOrigin()
  const [dir, stateDir] = [temporaryFolder(), temporaryFolder()]
  await publish(await blocks.import({ data: OLD }, CHUNKS))
  await mirrorOnce(holder.address, dir, { peers, stateDir })
  const root = await publish(await blocks.import({ data: EDITED }, CHUNKS))
  // The new version can come from the stranger alone.
  holder.read = async () => undefined
  const stranger = await startHolder(testnet, blocks, [root])
  const read = vi.fn(async (id) => blocks.get(id))
  await servePatches(stranger.node, { has: (id) => blocks.has(id), read }, () => {})
  await mirrorOnce(holder.address, dir, { peers, stateDir })
  expect(snapshot(dir)).toEqual(summaries({ data: EDITED }))
  expect(read).not.toHaveBeenCalled()
})

test('a file that is renamed and edited is patched from the one that goes', async () => {
  const { update } = await setUp()
  await update({ 'app-1.0.bin': OLD })
  expect(await update({ 'new/app-1.1.bin': EDITED })).toBeLessThan(LITTLE_BYTES)
})

test('a running mirror patches a renamed file too', async () => {
  const { mirror, release } = await setUp()
  const first = await release({ 'app-1.0.bin': OLD })
  const { running, next } = await mirror()
  await next('mirrored', first)
  await next('mirrored', await release({ 'app-1.1.bin': EDITED }))
  expect(running.status().update.fetchedBytes - OLD.length).toBeLessThan(LITTLE_BYTES)
})

test('nothing is asked about a file that a symbolic link leads to', async () => {
  const { dir, update } = await setUp()
  await update({ 'in/data': OLD })
  const outside = join(temporaryFolder(), 'in')
  renameSync(join(dir, 'in'), outside)
  symlinkSync(outside, join(dir, 'in'))
  expect(await update({ 'in/data': EDITED })).toBeGreaterThan(OLD.length)
  rmSync(outside, { recursive: true })
})

test('nothing is asked about a file that is adopted', async () => {
  const { update } = await setUp({ files: { data: OLD } })
  expect(await update({ data: EDITED }, { adopt: true })).toBeGreaterThan(OLD.length)
})

test('an adopted file that was equal is patched from then on', async () => {
  const { update } = await setUp({ files: { data: OLD } })
  await update({ data: OLD }, { adopt: true })
  expect(await update({ data: EDITED })).toBeLessThan(LITTLE_BYTES)
})

test('nothing is asked about a file that the user has changed, but one that was only touched is patched', async () => {
  const { dir, update } = await setUp()
  await update({ data: OLD })
  utimesSync(join(dir, 'data'), 1, 1)
  expect(await update({ data: EDITED })).toBeLessThan(LITTLE_BYTES)
  writeFileSync(join(dir, 'data'), 'password', { flag: 'r+' })
  expect(await update({ data: OLD })).toBeGreaterThan(OLD.length)
})

test('nothing is asked about a file of another share, unless this one has had it too', async () => {
  const place = await setUp()
  await place.update({ data: OLD })
  const [second, third] = [await setUp({ place }), await setUp({ place })]
  expect(await second.update({ data: EDITED }, { adopt: true })).toBeGreaterThan(OLD.length)
  await third.update({ data: EDITED }, { adopt: true })
  expect(await third.update({ data: OLD })).toBeLessThan(LITTLE_BYTES)
})

test('blocks that the holder gets only later are still patched', async () => {
  let hasBlocks = true
  const { mirror, release } = await setUp({ mayRead: () => hasBlocks })
  const first = await release({ data: OLD })
  const { running, next } = await mirror()
  await next('mirrored', first)
  hasBlocks = false
  const second = await release({ data: EDITED })
  await eventually(() => running.status().update.missing?.count).toBe(1)
  hasBlocks = true
  await next('mirrored', second)
  expect(running.status().update.fetchedBytes - OLD.length).toBeLessThan(LITTLE_BYTES)
})

test('a holder that speaks only Bitswap sends whole blocks', async () => {
  const { blocks, publish, mirror } = await startOrigin()
  const first = await publish(await blocks.import({ data: OLD }, CHUNKS))
  const { dir, next } = await mirror()
  await next('mirrored', first)
  await next('mirrored', await publish(await blocks.import({ data: EDITED }, CHUNKS)))
  expect(snapshot(dir)).toEqual(summaries({ data: EDITED }))
})

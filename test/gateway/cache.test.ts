import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { expect, test } from 'vitest'
import { gatewayVerdict } from '../../src/apps/gateway/verdict.js'
import { getContent } from '../../src/apps/index.js'
import { linkTo } from '../../src/content/unixfs/read-node.js'
import { findPath, nodesFrom } from '../../src/content/unixfs/reader.js'
import { Blocks, idOf } from '../support/content.js'
import { eventually, forever, startTestnet } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { startOrigin } from '../support/mirrors.js'
import { startShare } from '../support/shares.js'
import { noise } from '../support/snapshot.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { skippingClock } from '../support/time-limits.js'
import { gatewayFor, gatewayOver } from './support.js'

const FIXTURE = new URL('../fixtures/gateway-cache-v1/', import.meta.url)
const chunker = fixedSize({ chunkSize: 100_000 })

const blockFiles = ({ stateDir }) =>
  readdirSync(join(stateDir, 'cache'), { recursive: true, encoding: 'utf8' })
    .filter((path) => path.length > 40)
    .map((path) => join(stateDir, 'cache', path))

test('only what is needed is fetched, once, and a damaged block again', async () => {
  const [blocks, data] = [new Blocks(), noise(2_000_000)]
  const root = await blocks.import({ file: data, other: 'other' }, { chunker })
  const { gateway, origin, peers } = await gatewayOver(blocks, root)
  const part = await gateway.ask('/file', { range: 'bytes=1000000-1000099' })
  expect(part.body).toEqual(data.subarray(1_000_000, 1_000_100))
  expect(origin.served).toHaveLength(3)
  const readers = await Promise.all(Array.from({ length: 6 }, () => gateway.ask('/file')))
  expect(readers.every(({ body }) => body.equals(data))).toBe(true)
  expect(origin.served).toHaveLength(22)
  const before = gateway.status().requests
  await gateway.ask('/file')
  await eventually(() => gateway.status().requests).toMatchObject({
    hits: before.hits + 1,
    savedBytes: before.savedBytes + data.length,
  })

  await gateway.stop()
  const files = blockFiles(gateway)
  expect(files.map((path) => statSync(path).mode & 0o777)).toEqual(Array(22).fill(0o600))
  const [torn, changed] = files.filter((path) => path.includes('/data/'))
  writeFileSync(torn, '')
  writeFileSync(changed, noise(100_000, 1))
  const again = await gatewayFor(root, { peers, stateDir: gateway.stateDir })
  expect((await again.ask('/file')).body.equals(data)).toBe(true)
  expect(origin.served).toHaveLength(24)
})

test('a file larger than the cache streams, and what is evicted is unscheduled', async () => {
  const [blocks, data] = [new Blocks(), noise(3_000_000)]
  const root = await blocks.import({ file: data }, { chunker })
  const { gateway } = await gatewayOver(blocks, root, { cacheBytes: 1_000_000 })
  expect((await gateway.ask('/file')).body.equals(data)).toBe(true)
  const files = blockFiles(gateway)
  expect(files.reduce((sum, path) => sum + statSync(path).size, 0)).toBeLessThan(1_000_000)
  expect(files.filter((path) => path.includes('/nodes/'))).toHaveLength(2)
  await eventually(() => gateway.status().republisher).toMatchObject({
    held: files.length,
    announced: files.length,
  })

  rmSync(join(gateway.stateDir, 'cache/data'), { recursive: true })
  writeFileSync(join(gateway.stateDir, 'cache/data'), '')
  expect((await gateway.ask('/file')).body.equals(data)).toBe(true)
  expect(gateway.events.filter(({ type }) => type === 'cache-failed')).toHaveLength(1)
})

test('a false block is never sent, a response that cannot finish is reset, and a reader that leaves ends its fetch', async () => {
  const blocks = new Blocks()
  const [first, second] = [blocks.raw('first'), blocks.raw('second')]
  const root = blocks.file([
    [first, 5],
    [second, 6],
  ])
  const { gateway, origin } = await gatewayOver(blocks, root)
  expect((await gateway.ask('/', { range: 'bytes=0-4' })).text).toBe('first')
  let release = () => {}
  origin.read = (id) => new Promise((resolve) => (release = () => resolve(blocks.get(id))))
  const { fetchedBytes, requests } = gateway.status()
  const leaving = await gateway.open('/')
  leaving.destroy()
  await eventually(() => gateway.status().requests.misses).toBeGreaterThan(requests.misses)
  expect(gateway.status().requests.failed).toBe(requests.failed)
  origin.read = async () => Buffer.from('forged')
  release()
  const outwait = skippingClock()
  const outcome = buffer(await gateway.open('/')).catch((error) => error)
  await eventually(() => gateway.events.map(({ type }) => type)).toContain('holder-dropped')
  expect((await outwait(outcome)).message).toBe('aborted')
  origin.read = forever
  expect((await outwait(gateway.ask('/', { range: 'bytes=5-' }))).status).toBe(504)
  expect(gateway.status().fetchedBytes).toBe(fetchedBytes)
})

test('it follows a name, gives peers only the current version, and outlasts its origin', async () => {
  const peers = (await startTestnet(1)).addresses.map(String)
  const folder = writeFiles(temporaryFolder(), { 'kept/file': 'kept', gone: 'gone', cold: 'cold' })
  const share = await startShare(folder, { peers })
  const name = `/ipns/${share.status().name}`
  const gateway = await gatewayFor(name, { peers })
  expect(await gateway.ask('/gone')).toMatchObject({
    text: 'gone',
    headers: { 'cache-control': 'no-cache' },
  })
  await gateway.ask('/kept/file')
  const root = await share.change(() => rmSync(join(folder, 'gone')))
  await eventually(async () => (await gateway.ask('/gone')).status).toBe(404)
  await eventually(() => gateway.status().republisher).toMatchObject({ held: 3, announced: 3 })
  await share.stop()
  expect((await gateway.ask('/kept/file')).text).toBe('kept')
  const announced = gateway.events.filter(
    (event) => event.type === 'announced' && event.root === root,
  )
  expect(announced.length).toBeLessThan(2)

  await gateway.stop()
  const again = await gatewayFor(name, { peers, stateDir: gateway.stateDir })
  const dir = temporaryFolder()
  await getContent(`${root}/kept`, { peers, dir })
  expect(readFileSync(join(dir, 'file'), 'utf8')).toBe('kept')
  expect((await again.ask('/kept/file')).text).toBe('kept')
  expect(await skippingClock()(again.ask('/cold'))).toMatchObject({
    status: 504,
    text: expect.stringContaining('"cold"'),
  })
  const gone = new Blocks().raw('gone')
  expect(blockFiles(again).some((path) => path.endsWith(idOf(gone)))).toBe(true)
  const fromGateway = { peers: [...peers, again.status().addresses[0]], dir, timeoutMs: 700 }
  await expect(getContent(`${gone}`, { ...fromGateway, dir: temporaryFolder() })).rejects.toThrow(
    'No provider',
  )
})

test('a cache of format 1 is served with no origin, and a later format is refused', async () => {
  const peers = (await startTestnet(1)).addresses.map(String)
  const stateDir = temporaryFolder()
  cpSync(new URL('cache', FIXTURE), join(stateDir, 'cache'), { recursive: true })
  const root = readFileSync(new URL('root', FIXTURE), 'utf8').trim()
  const gateway = await gatewayFor(root, { peers, stateDir })
  expect((await gateway.ask('/docs/')).text).toBe('<h1>Cached</h1>\n')
  await gateway.stop()
  writeFileSync(join(stateDir, 'cache/format.json'), '{"version":2}')
  await expect(gatewayFor(root, { peers, stateDir })).rejects.toThrow('from a newer softstate')
})

test.each([
  ['plain', {}],
  ['sharded', { shardSplitThresholdBytes: 1, shardFanoutBits: 2 }],
])('what an edit of %s folders left is served with the origin down', async (_, layout) => {
  const { blocks, publish, holder, peers } = await startOrigin()
  const posts = Array.from({ length: 12 }, (_, at) => `blog/2024/${at}`)
  const kept = Object.fromEntries(posts.map((path) => [path, path]))
  await publish(await blocks.import({ ...kept, 'blog/gone': 'gone', 'cold/a': 'a' }))
  const gateway = await gatewayFor(holder.address, { peers })
  for (const path of [...posts, 'blog/gone']) await gateway.ask(`/${path}`)

  // The version between never arrives.
  const lost = blocks.directory({})
  blocks.delete(idOf(lost))
  await publish(lost)
  await eventually(() => gateway.status().pendingRoot).toBe(`${lost}`)
  const root = await blocks.import({ ...kept, 'blog/2024/new': 'new', 'cold/b': 'b' }, layout)
  await publish(root)
  await eventually(() => gateway.status().root).toBe(`${root}`)
  const way = new Set<string>()
  const load = nodesFrom(async ({ id }) => {
    way.add(id)
    return blocks.get(id)
  })
  for (const path of posts) await findPath(load, linkTo(root), path.split('/'))
  const cached = () => blockFiles(gateway).map((path) => basename(path))
  await eventually(cached).toEqual(expect.arrayContaining([...way]))
  const cold = await findPath(load, linkTo(root), ['cold'])
  await holder.node.stop()
  for (const path of posts) expect((await gateway.ask(`/${path}`)).text).toBe(path)
  expect(cached()).not.toContain(cold.id)
  expect(cached()).not.toContain(idOf(blocks.raw('new')))
})

test('a path that the version lacks is warned of, and is a bad verdict until it comes', async () => {
  const { blocks, publish, holder, peers } = await startOrigin()
  const root = `${await publish(await blocks.import({ 'other/a': 'a' }))}`
  const gateway = await gatewayFor(`${holder.address}/site`, { peers })
  await eventually(() => gateway.events).toContainEqual({
    type: 'path-missing',
    root,
    path: 'site',
  })
  expect(gatewayVerdict(gateway.status())).toMatchObject({
    level: 'bad',
    detail: expect.stringContaining('"site"'),
  })
  await publish(await blocks.import({ 'site/a': 'a' }))
  await eventually(async () => (await gateway.ask('/a')).text).toBe('a')
  expect(gateway.status().missingPath).toBeUndefined()
})

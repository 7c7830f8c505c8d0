import { cpSync, rmSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { Republisher } from '@softstate/core'
import { MemoryDatastore } from 'datastore-core/memory'
import { CID } from 'multiformats/cid'
import { expect, onTestFinished, test, vi } from 'vitest'
import { followFolder, previewShare, shareFolder } from '../../src/apps/index.js'
import { cidOf } from '../support/cids.js'
import { countMessages, startTestnet } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const folderWith = (text) => writeFiles(temporaryFolder(), { 'a.txt': text })

async function share(folder, options = {}) {
  const events = []
  const onEvent = (event) => events.push(event)
  const running = await shareFolder(folder, { stateDir: temporaryFolder(), onEvent, ...options })
  onTestFinished(() => running.stop().catch(() => {}))
  const all = (type) => events.filter((event) => event.type === type)
  const root = () => running.status().folder.root
  async function edit(text) {
    const before = root()
    writeFiles(folder, { 'a.txt': text })
    await until(() => running.inspect(cidOf(text)) && root() !== before)
    return root()
  }
  return { ...running, events, all, root, edit }
}

async function follow({ status }, options = {}) {
  const roots = []
  const follower = await followFolder(status().addresses[0], {
    stateDir: temporaryFolder(),
    onVersion: ({ root }) => roots.push(root),
    ...options,
  })
  onTestFinished(() => follower.stop())
  return { ...follower, roots }
}

test('a share reports its versions, a follower gets each, and nothing is printed', async () => {
  const written = [process.stdout, process.stderr].map((stream) => vi.spyOn(stream, 'write'))
  onTestFinished(() => written.forEach((spy) => void spy.mockRestore()))
  const site = await share(folderWith('one'))
  const first = site.root()
  const follower = await follow(site)
  await until(() => follower.roots.length > 0 && site.all('findable').length > 0)
  const second = await site.edit('two')
  await until(() => follower.roots.length > 1 && site.all('findable').length > 1)
  await until(() => site.all('named').length > 1)
  expect(site.inspect(cidOf('two'))).toMatchObject({ file: 'a.txt', announced: true })
  expect(site.status()).toMatchObject({ findable: true, confined: true, feed: { followers: 1 } })
  await Promise.all([follower.stop(), site.stop(), site.closed])

  expect(follower.roots).toEqual([first, second])
  // The name goes out beside the blocks, in no fixed order.
  expect(site.all('named').map(({ root }) => root)).toEqual([first, second])
  expect(site.events.filter(({ type }) => type !== 'named')).toEqual([
    { type: 'ready', root: first },
    expect.objectContaining({ type: 'reachability', kind: 'loopback' }),
    { type: 'announced', root: first, blocks: 2 },
    { type: 'findable', root: first, sampled: expect.any(Number), found: expect.any(Number) },
    { type: 'changed', root: second },
    { type: 'announced', root: second, blocks: 2 },
    { type: 'findable', root: second, sampled: expect.any(Number), found: expect.any(Number) },
  ])
  for (const spy of written) expect(spy).not.toHaveBeenCalled()
})

test('a share that is restored from a backup is followed at once, and a restart is no version', async () => {
  const { addresses } = await startTestnet(1)
  const [folder, stateDir, backup] = [folderWith('one'), temporaryFolder(), temporaryFolder()]
  const options = { stateDir, peers: addresses.map(String), listen: [await freeAddress()] }
  const original = await share(folder, options)
  const first = original.root()
  const follower = await follow(original)
  await until(() => follower.roots.length === 1)
  cpSync(join(stateDir, 'root-version.json'), join(backup, 'root-version.json'))
  const second = await original.edit('two')
  await until(() => follower.roots.length === 2)
  await original.stop()

  cpSync(backup, stateDir, { recursive: true })
  writeFiles(folder, { 'a.txt': 'one' })
  const restored = await share(folder, options)
  await until(() => follower.roots.length === 3)
  await restored.stop()
  const { duplicates } = follower.status().versions
  const restarted = await share(folder, options)
  await until(() => follower.status().versions.duplicates > duplicates)
  const third = await restarted.edit('three')
  await until(() => follower.roots.length === 4)
  expect(follower.roots).toEqual([first, second, first, third])
})

test('edits with no peer in reach leave nothing waiting, and the last root is announced', async () => {
  const testnet = await startTestnet(0)
  const privateKey = await generateKeyPair('Ed25519')
  const kept = { privateKey, addresses: { listen: [await freeAddress()] } }
  const server = await testnet.addServer(kept)
  const [address] = server.getMultiaddrs().map(String)
  await server.stop()
  const waits = ['announce', 'announceAll'].map((name) => vi.spyOn(Republisher.prototype, name))
  onTestFinished(() => waits.forEach((spy) => void spy.mockRestore()))
  const site = await share(folderWith('first'), { peers: [address] })
  for (let edits = 0; edits < 5; edits++) await site.edit(`edit ${edits}`)
  expect(site.status()).toMatchObject({ findable: false, republisher: { held: 2 } })
  for (const spy of waits) expect(spy).not.toHaveBeenCalled()

  await testnet.addServer(kept)
  await until(() => site.all('announced').length > 0)
  expect(site.all('announced')).toEqual([{ type: 'announced', root: site.root(), blocks: 2 }])
})

test('it meets the servers while the folder is still read, and announces nothing yet', async () => {
  const { addresses, servers } = await startTestnet(3)
  const messages = countMessages(servers)
  const folder = folderWith('one')
  truncateSync(join(folder, 'a.txt'), 2 ** 40)
  const site = await share(folder, { peers: [`${addresses[0]}`], start: false })
  site.start().catch(() => {})
  await until(() => site.status().peers === 3)
  expect(site.status()).toMatchObject({ ready: false, joined: true })
  expect(messages.ADD_PROVIDER).toBe(0)
})

test('a start that is refused or aborted dials nobody, and frees the state folder', async () => {
  const { addresses, servers } = await startTestnet(1)
  const [folder, stateDir] = [folderWith('one'), temporaryFolder()]
  const options = { stateDir, peers: addresses.map(String) }
  const refuse = ({ files }) => Promise.reject(new Error(`not these ${files}`))
  await expect(share(folder, { ...options, beforeJoining: refuse })).rejects.toThrow('not these 1')
  const stopping = new AbortController()
  const beforeJoining = () => stopping.abort(new Error('enough'))
  const aborted = share(folder, { ...options, signal: stopping.signal, beforeJoining })
  await expect(aborted).rejects.toThrow('enough')
  expect(await servers[0].peerStore.all()).toEqual([])
  expect((await share(folder, options)).status().ready).toBe(true)
})

test('a failure is the last event, and rejects `closed`', async () => {
  const stateDir = join(temporaryFolder(), 'state')
  const site = await share(folderWith('one'), { stateDir })
  // Until then it makes files there, which would fail the removal.
  await until(() => site.all('named').length > 0)
  rmSync(stateDir, { recursive: true })
  const error = await site.closed.catch((error) => error)
  expect(error.message).toContain('was deleted')
  expect(site.events.at(-1)).toEqual({ type: 'failed', error })
})

test('whatever `onVersion` throws is an event, and the follower goes on', async () => {
  const site = await share(folderWith('one'))
  const [events, error] = [[], new Error('no deploy')]
  const onVersion = vi.fn().mockRejectedValueOnce(error)
  const follower = await follow(site, { onVersion, onEvent: (event) => events.push(event) })
  await until(() => events.length > 0)
  expect(events).toMatchObject([{ type: 'run-failed', root: site.root(), error, isLatest: true }])
  const root = await site.edit('two')
  await until(
    () =>
      follower.status().versions.latest.root === root && follower.status().versions.waiting === 0,
  )
  expect(follower.status().versions.latest.state).toBe('handled')
})

test('bad options are refused in the library’s own words', async () => {
  const folder = folderWith('one')
  await expect(share(folder, { interval: 5 })).rejects.toThrow('Unknown setting: interval')
  await expect(share(folder, { intervalMs: 5 })).rejects.toThrow('intervalMs must be at least 1s')
  await expect(share(folder, { exclude: '*.log' })).rejects.toThrow('exclude must be an array')
  await expect(share(folder, { hidden: 'false' })).rejects.toThrow('hidden must be true or false')
  await expect(share(folder, { public: 'false' })).rejects.toThrow('public must be true or false')
  await expect(followFolder('/ip4/127.0.0.1/tcp/1', {})).rejects.toThrow('onVersion must be')
})

test('without Promise.withResolvers it says what to do, and patches nothing', async () => {
  const kept = Object.getOwnPropertyDescriptor(Promise, 'withResolvers')
  const folder = folderWith('one')
  delete Promise.withResolvers
  try {
    await expect(share(folder)).rejects.toThrow(/Promise\.withResolvers.*Node 22/)
    expect('withResolvers' in Promise).toBe(false)
  } finally {
    Object.defineProperty(Promise, 'withResolvers', kept)
  }
})

test('a preview lists entries and warnings', async () => {
  const entries = []
  for await (const entry of previewShare(folderWith('one'), { exclude: ['typo'] }))
    entries.push(entry)
  expect(entries).toEqual([
    { type: 'file', path: 'a.txt', bytes: 3 },
    { type: 'unused-exclude', glob: 'typo' },
  ])
})

test('a share that restarts while its peer is down sends only the root once that is back', async () => {
  const testnet = await startTestnet(0)
  const kept = {
    privateKey: await generateKeyPair('Ed25519'),
    datastore: new MemoryDatastore(),
    addresses: { listen: [await freeAddress()] },
  }
  const first = await testnet.addServer(kept)
  const address = first.getMultiaddrs()[0]
  const folder = writeFiles(temporaryFolder(), { a: 'a', b: 'b', c: 'c' })
  const options = {
    peers: [`${address}`],
    stateDir: temporaryFolder(),
    listen: [await freeAddress()],
  }
  const before = await share(folder, options)
  await until(() => before.all('announced').length > 0)
  const rootDueAtMs = ({ inspect, root }) => inspect(CID.parse(root())).dueAtMs
  const dueAtMs = rootDueAtMs(before)
  await before.stop()
  await first.stop()

  const after = await share(folder, options)
  await until(() => after.all('peer-unreachable').length > 0 && !after.status().republisher.seeding)
  await testnet.addServer(kept)
  await until(() => after.all('announced').length > 0)
  expect(after.status().republisher.recordsAccepted).toBe(1)
  expect(rootDueAtMs(after)).toBeCloseTo(dueAtMs, -1)
})

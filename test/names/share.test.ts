import { cpSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { privateKeyFromProtobuf } from '@libp2p/crypto/keys'
import { expect, onTestFinished, test, vi } from 'vitest'
import { followFolder } from '../../src/apps/index.js'
import { NameKeeper } from '../../src/net/names/keeper.js'
import { signNameRecord } from '../../src/net/names/record.js'
import { resolveName } from '../../src/net/names/resolve.js'
import { nameOf, parseTarget } from '../../src/net/names/target.js'
import { nameWatcher } from '../../src/net/names/watch.js'
import { cidOf } from '../support/cids.js'
import { eventually, intercept, startTestnet } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { newOwner, startClient, startShare, testSignal } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

async function setUp() {
  const testnet = await startTestnet(2)
  const peers = testnet.addresses.map(String)
  const [folder, stateDir] = [writeFiles(temporaryFolder(), { a: '1' }), temporaryFolder()]
  const [node, signal] = [await startClient(peers), testSignal()]
  return {
    testnet,
    peers,
    stateDir,
    node,
    signal,
    write: (text) => () => writeFiles(folder, { a: text }),
    share: (options) => startShare(folder, { peers, stateDir, ...options }),
    resolve: (text, from = node) => resolveName(from, parseTarget(text), { signal }),
  }
}

async function follow(name, options) {
  const [roots, events] = [[], []]
  const follower = await followFolder(name, {
    stateDir: temporaryFolder(),
    onVersion: ({ root }) => roots.push(root),
    onEvent: (event) => events.push(event),
    ...options,
  })
  onTestFinished(() => follower.stop())
  return { ...follower, roots, events }
}

test("the record has the root's version, a TTL of a minute and a life of 30 days", async () => {
  const { share, resolve } = await setUp()
  const running = await share()
  await running.untilEvent('named')
  const { name, feed, naming } = running.status()
  const { root, sequence, ttlMs, expiresAtMs } = await resolve(name)
  expect([`${root}`, Number(sequence), ttlMs]).toEqual([running.root(), feed.version, 60_000])
  expect((expiresAtMs - Date.now()) / 86_400_000).toBeCloseTo(30, 2)
  expect(naming).toMatchObject({ servers: 2, sequence: feed.version, expiresAtMs })
})

test('a running share outlives its record, and a stopped one does not', async () => {
  const { share, resolve } = await setUp()
  // The clock stands, so that no record runs out while a busy machine renews it.
  vi.setSystemTime(Date.now())
  onTestFinished(() => void vi.useRealTimers())
  const running = await share({ nameLifetimeMs: 3_000 })
  await running.untilEvent('named')
  const { name } = running.status()
  const first = await resolve(name)
  vi.setSystemTime(first.expiresAtMs - 1_500)
  await eventually(async () => (await resolve(name)).expiresAtMs).toBeGreaterThan(first.expiresAtMs)
  vi.setSystemTime(first.expiresAtMs + 1)
  expect((await resolve(name)).sequence).toBe(first.sequence)
  await running.stop()
  vi.setSystemTime(Date.now() + 3_001)
  await expect(resolve(name)).rejects.toMatchObject({ name: 'NameNotFoundError' })
})

test('a state that is restored from a backup does not send the sequence backwards', async () => {
  const { share, resolve, write, stateDir } = await setUp()
  const backup = temporaryFolder()
  const first = await share()
  const [{ name }, oldRoot] = [first.status(), first.root()]
  await first.untilEvent('named')
  cpSync(join(stateDir, 'root-version.json'), join(backup, 'root-version.json'))
  await first.change(write('2'))
  await first.untilEvent('named')
  const before = await resolve(name)
  await first.stop()

  write('1')()
  cpSync(backup, stateDir, { recursive: true })
  await (await share()).untilEvent('named')
  const after = await resolve(name)
  expect([`${after.root}`, after.sequence > before.sequence]).toEqual([oldRoot, true])
})

test('nor does a lost version, where an earlier clock was a year ahead', async () => {
  const { share, resolve, stateDir, node, signal } = await setUp()
  await (await share()).stop()
  rmSync(join(stateDir, 'root-version.json'), { force: true })
  const key = privateKeyFromProtobuf(readFileSync(join(stateDir, 'softstate-identity.key')))
  const sequence = Date.now() + 365 * 86_400_000
  const keeper = new NameKeeper(node, { signal })
  keeper.keep(await signNameRecord(key, { root: `${cidOf('old')}`, sequence, lifetimeMs: 60_000 }))
  await eventually(() => keeper.status().servers).toBe(2)

  const running = await share()
  await running.untilEvent('named')
  const record = await resolve(running.status().name)
  expect([`${record.root}`, Number(record.sequence)]).toEqual([running.root(), sequence + 1])
})

test('servers that take no names are a fault that the share reports', async () => {
  const { testnet, share } = await setUp()
  for (const server of testnet.servers) {
    intercept(server, ({ type }, honestly) =>
      type === 'PUT_VALUE' ? Promise.reject(new Error()) : honestly(),
    )
  }
  const { events } = await share()
  await eventually(() => events.find(({ source }) => source === 'name')?.reason).toMatch(/refused/)
})

test('an address needs no DHT, and a dead one falls back on the DHT if there is one', async () => {
  const { peers, share, resolve, write, signal } = await setUp()
  const [running, alone] = [await share(), await startClient()]
  const [address] = running.status().addresses
  expect(`${(await resolve(address, alone)).root}`).toBe(running.root())
  const roots = []
  void nameWatcher(alone, parseTarget(address), {
    signal,
    onRecord: ({ root }, isNews) => isNews && roots.push(`${root}`),
  }).run()
  await eventually(() => roots).toEqual([running.root()])
  const newest = await running.change(write('2'))
  await eventually(() => roots.slice(1)).toEqual([newest])
  await running.untilEvent('named')
  await running.stop()

  expect(`${(await resolve(address)).root}`).toBe(newest)
  await expect(resolve(address, await startClient())).rejects.toThrow(`Cannot reach ${address}`)
  await expect(resolve(peers[0], alone)).rejects.toThrow('answers, but publishes no name')
})

test('a follower of a name gets each version once, across restarts of both, and with the share down', async () => {
  const { peers, share, write } = await setUp()
  const first = await share()
  const [{ name }, stateDir, roots] = [first.status(), temporaryFolder(), [first.root()]]
  const early = await follow(name, { peers, stateDir })
  await eventually(() => early.status().link).toBe('direct')
  for (const text of ['2', '1']) {
    roots.push(await first.change(write(text)))
    await eventually(() => early.roots).toEqual(roots)
  }
  await eventually(() => early.status().versions.handled).toBe(3)
  await Promise.all([early.stop(), first.stop()])

  const second = await share()
  const late = await follow(`/ipns/${name}`, { peers, stateDir })
  await eventually(() => late.status().link).toBe('direct')
  const newest = await second.change(write('3'))
  await eventually(() => late.roots).toEqual([newest])
  await second.untilEvent('named')
  await second.stop()

  const stranger = await follow(name, { peers })
  await eventually(() => stranger.roots).toEqual([newest])
  expect(stranger.status().link).toBe('dht')
})

test('a follower says that a name has no record, and takes the first one, be its number 0', async () => {
  const { peers, node, signal } = await setUp()
  const [{ name, sign }, stateDir] = [await newOwner(), temporaryFolder()]
  const first = await follow(nameOf(name), { peers, stateDir })
  await eventually(() => first.events).toMatchObject([{ type: 'name-problem' }])
  expect(first.status()).toMatchObject({ link: 'none', naming: { problem: expect.any(String) } })
  new NameKeeper(node, { signal }).keep(await sign(0, 'a'))
  await eventually(() => first.status().versions.handled).toBe(1)
  await first.stop()

  const second = await follow(nameOf(name), { peers, stateDir })
  await eventually(() => second.status().versions.duplicates).toBe(1)
  expect([first.roots, second.roots]).toEqual([[`${cidOf('a')}`], []])
})

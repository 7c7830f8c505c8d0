import { execFile, execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { Internet } from './support/internet.js'

const LISTEN = ['--listen', '/ip4/0.0.0.0/tcp/4001']
const STOCK_CLIENT = fileURLToPath(new URL('./support/stock-client.mjs', import.meta.url))
const FILE_BYTES = 20e6
const plainOf = (address) => address.split('+')[0]

let internet: Internet
beforeAll(async () => {
  internet = await Internet.create()
})
afterAll(() => internet?.destroy())

function start({ within }, ...args) {
  const env = { XDG_STATE_HOME: temporaryFolder() }
  const cli = new Cli([...args, '--json'], { within, env, timeoutMs: 90_000 })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

async function nodeOn({ within: [program, ...prefix] }, ...args) {
  const { stdout } = await promisify(execFile)(program, [...prefix, process.execPath, ...args])
  return JSON.parse(stdout)
}

const statusAt = (host, page) =>
  nodeOn(host, '-e', `fetch('${page}status.json').then((r) => r.text()).then(console.log)`)

async function startGroup(hubHost, shareHost) {
  const hub = await start(hubHost, 'hub', ...LISTEN).waitForEvent('ready')
  const peer = ['--peer', hub.addresses[0]]
  const folder = writeFiles(temporaryFolder(), { 'a.bin': randomBytes(FILE_BYTES), 'b.txt': 'b' })
  const share = start(shareHost, 'share', folder, ...peer)
  const ready = await share.waitForEvent('ready')
  await share.waitForEvent('findable')
  const relay = async () => (await statusAt(hubHost, hub.status)).relay
  return { hub, peer, folder, share, ready, relay }
}

async function expectFetched(host, folder, target, ...flags) {
  const copy = join(temporaryFolder(), 'copy')
  const { code, stderr } = await start(host, 'get', target, copy, ...flags).exited
  expect(code, stderr.join('\n')).toBe(0)
  execFileSync('diff', ['-r', folder, copy])
  return stderr.join('\n')
}

async function expectRefused(host, ...args) {
  const copy = join(temporaryFolder(), 'copy')
  const { code, stderr } = await start(host, 'get', args[0], copy, ...args.slice(1)).exited
  expect([code, stderr.join()]).toEqual([1, expect.stringContaining('no secret was given')])
  expect(existsSync(copy) ? readdirSync(copy) : []).toEqual([])
}

test('a client that has only the plain addresses gets no protocol from the hub or a member', async () => {
  const [hubHost, outside] = [await internet.addPublicHost(), await internet.addPublicHost()]
  const { hub, peer, folder, ready } = await startGroup(hubHost, await internet.addPublicHost())
  const [atHub, atShare] = [hub, ready].map(({ addresses }) => plainOf(addresses[0]))
  const open = await start(outside, 'hub', ...LISTEN, '--open').waitForEvent('ready')
  const throughHub = `${atHub}/p2p-circuit/p2p/${atShare.split('/').at(-1)}`
  const addresses = [open.addresses[0], atHub, atShare, throughHub]
  const [control, ...closed] = await nodeOn(outside, STOCK_CLIENT, ...addresses)
  expect(control).toEqual(expect.arrayContaining(['/ipfs/id/1.0.0', '/ipfs/lan/kad/1.0.0']))
  expect(closed).toEqual([[], [], []])
  await expectRefused(outside, ready.root, '--peer', atHub)
  await expectRefused(outside, atShare)
  expect(await statusAt(hubHost, hub.status)).toMatchObject({ lastRefusedHost: outside.ip })
  await expectFetched(outside, folder, ready.name, ...peer)
})

test('a share behind a router that randomises ports is relayed, to a reader and a mirror, patches too', async () => {
  const home = await internet.addHome({ randomisesPorts: true })
  const away = await internet.addHome()
  const { peer, folder, share, ready, relay } = await startGroup(
    await internet.addPublicHost(),
    home,
  )
  await share.waitForEvent('reachability', { kind: 'relayed', reachable: true })
  expect(await expectFetched(away, folder, ready.name, ...peer)).toContain('relayed by the hub')
  expect((await relay()).relayedBytes).toBeGreaterThan(FILE_BYTES)

  const copy = join(temporaryFolder(), 'copy')
  const mirror = start(away, 'mirror', ready.name, copy, ...peer)
  await mirror.waitForEvent('mirrored', { root: ready.root })
  const { relayedBytes } = await relay()
  // An insert at the start changes every block, so only patches can make this cheap.
  const shifted = Buffer.concat([Buffer.from('new'), readFileSync(join(folder, 'a.bin'))])
  writeFiles(folder, { 'a.bin': shifted, 'b.txt': 'edited' })
  await mirror.waitForEvent('mirrored', { root: (await share.waitForEvent('changed')).root })
  execFileSync('diff', ['-r', '-x', '.softstate-*', folder, copy])
  const patchBytes = (await relay()).relayedBytes - relayedBytes
  expect(patchBytes).toBeGreaterThan(0)
  expect(patchBytes).toBeLessThan(FILE_BYTES / 20)
  expect(await statusAt(home, ready.status)).toMatchObject({
    reachability: { kind: 'relayed', relayedPeers: 1 },
  })
})

test('a hole is punched where it can be, and a reader behind such a router is relayed', async () => {
  const group = await startGroup(await internet.addPublicHost(), await internet.addHome())
  const { folder, ready, relay } = group
  await expectFetched(await internet.addHome(), folder, ready.name, ...group.peer)
  expect((await relay()).relayedBytes).toBeLessThan(FILE_BYTES / 2)
  const mobile = await internet.addHome({ randomisesPorts: true })
  expect(await expectFetched(mobile, folder, ready.addresses[0])).toContain('relayed by the hub')
  expect((await relay()).relayedBytes).toBeGreaterThan(FILE_BYTES)
})

test("a firewall on the hub's own network keeps no member out", async () => {
  const home = await internet.addHome()
  const [program, ...args] = home.within
  const rule = 'iifname "uplink" ct state new drop'
  const input = `table ip wall { chain in { type filter hook input priority 0; ${rule}; }; }`
  execFileSync(program, [...args, 'nft', '-f', '-'], { input })
  const { peer, folder, share, ready } = await startGroup(home.addNeighbour(), home)
  await share.waitForEvent('reachability', { kind: 'relayed' })
  await expectFetched(home.addNeighbour(), folder, ready.name, ...peer)
})

test('a share that listens beyond loopback with no network is closed, until --open', async () => {
  const [host, reader] = [await internet.addPublicHost(), await internet.addPublicHost()]
  const folder = writeFiles(temporaryFolder(), { a: 'a' })
  const args = ['share', folder, ...LISTEN, '--state', temporaryFolder()]
  const share = start(host, ...args)
  const [address] = (await share.waitForEvent('ready')).addresses
  await expectFetched(reader, folder, address)
  await expectRefused(reader, plainOf(address))
  await share.stop()
  const { addresses } = await start(host, ...args, '--open').waitForEvent('ready')
  expect(addresses[0]).toBe(plainOf(address))
  await expectFetched(reader, folder, addresses[0])
})

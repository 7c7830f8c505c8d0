import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { ODD_NAMES, writeFiles } from '../test/support/files.js'
import { freeAddress } from '../test/support/free-port.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { type KuboSwarm, startKubo } from './support/kubo.js'

const MIB = 1024 * 1024
const inProject = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url))

let swarm: KuboSwarm
beforeAll(async () => {
  swarm = await startKubo(4)
})
afterAll(() => swarm?.stop())

function share(folder, stateHome, ...flags) {
  const cli = new Cli(['share', folder, '--json', ...flags], { env: { XDG_STATE_HOME: stateHome } })
  onTestFinished(() => cli.stop('SIGKILL'))
  return cli
}

const kuboRootOf = (folder, ...flags) =>
  swarm.nodes[0].ipfs('add', '-r', '-Q', '--only-hash', ...flags, folder)

async function expectSameTree(kubo, root, folder) {
  const copy = join(temporaryFolder(), 'copy')
  await kubo.ipfs('get', root, '-o', copy)
  execFileSync('diff', ['-r', '--no-dereference', folder, copy])
}

/** A new Kubo, which holds no block and is told only of the DHT, finds and fetches the folder. */
async function expectFindable(folder, { root, blocks }, peerId) {
  expect(root).toBe(await kuboRootOf(folder))
  const visitor = await startKubo(1, { join: swarm.addresses })
  try {
    const [kubo] = visitor.nodes
    await expect.poll(() => kubo.ipfs('routing', 'findprovs', '-n1', root)).toBe(peerId)
    await expectSameTree(kubo, root, folder)
    const cids = (await kubo.ipfs('refs', '-r', '--unique', root)).split('\n')
    expect(cids.length + 1).toBe(blocks)
    for (const cid of cids.filter((_, index) => index % Math.ceil(cids.length / 25) === 0)) {
      expect(await kubo.ipfs('routing', 'findprovs', '-n1', cid)).toBe(peerId)
    }
  } finally {
    await visitor.stop()
  }
}

test('Kubo finds and fetches a source tree, also after an edit and after a restart', async () => {
  const folder = temporaryFolder()
  const stateHome = temporaryFolder()
  fs.cpSync(inProject('src'), join(folder, 'softstate'), { recursive: true })
  fs.cpSync(inProject('node_modules/libp2p'), join(folder, 'libp2p'), { recursive: true })
  const peerFlags = ['--peer', swarm.addresses[0]]

  const first = share(folder, stateHome, ...peerFlags, '--listen', await freeAddress())
  const ready = await first.waitForEvent('ready')
  const peerId = ready.addresses[0].split('/').at(-1)
  await expectFindable(folder, await first.waitForEvent('announced'), peerId)
  const found = await runCli(['find', ready.root, '--peer', swarm.addresses[3]])
  expect(found.stdout).toEqual([`${peerId} ${ready.addresses[0]}`])

  fs.appendFileSync(join(folder, 'softstate/index.ts'), '// edited\n')
  fs.rmSync(join(folder, 'libp2p/dist'), { recursive: true })
  writeFiles(folder, { 'new/large.bin': randomBytes(3 * MIB + 1) })
  const edited = await first.waitForEvent('announced', { root: await kuboRootOf(folder) })
  await expectFindable(folder, edited, peerId)
  expect((await first.stop()).code).toBe(0)

  writeFiles(folder, { 'while-stopped.txt': 'added between two runs' })
  const second = share(folder, stateHome, ...peerFlags)
  expect((await second.waitForEvent('ready')).addresses).toEqual(ready.addresses)
  await expectFindable(folder, await second.waitForEvent('announced'), peerId)
})

test('Kubo fetches an awkward tree from the embedded network, with the printed commands', async () => {
  const folder = temporaryFolder()
  const many = Array.from({ length: 1_500 }, (_, i) => [
    `sharded/${'n'.repeat(150)}${i}`,
    `${i % 900}`,
  ])
  writeFiles(folder, {
    ...Object.fromEntries(many),
    ...Object.fromEntries(ODD_NAMES.map((name) => [`odd/${name}`, name])),
    'sharded/inner/file': 'in a folder in a shard',
    'empty-file': '',
    '\ufeffmark': 'a name that starts with a byte-order mark',
    'one-chunk': randomBytes(MIB),
    'just-over': randomBytes(MIB + 1),
    'equal-chunks': Buffer.alloc(4 * MIB),
    'many-chunks': randomBytes(40 * MIB),
  })
  fs.mkdirSync(join(folder, 'empty/emptier'), { recursive: true })
  fs.symlinkSync('one-chunk', join(folder, 'link'))
  fs.symlinkSync('sharded', join(folder, 'folder-link'))

  const { root, addresses } = await share(folder, temporaryFolder()).waitForEvent('ready')
  expect(root).toBe(await kuboRootOf(folder))
  await swarm.nodes[1].ipfs('swarm', 'connect', addresses[0])
  await expectSameTree(swarm.nodes[1], root, folder)
})

test("the root is Kubo's on both sides of the sharding threshold, and for a file of over 1 GiB", async () => {
  const folder = temporaryFolder()
  // A link to an empty file takes 46 bytes and its name, and the block 4 more: 1,023 * 256 + 4.
  const names = Array.from({ length: 1_023 }, (_, index) => `${index}`.padEnd(210, 'n'))
  for (const extraBytes of [205, 206, 207]) {
    const files = [...names, 'x'.repeat(extraBytes)].map((name) => [`${extraBytes}/${name}`, ''])
    writeFiles(folder, Object.fromEntries(files))
  }
  writeFiles(folder, { huge: 'start', '.hidden/file': 'hidden' })
  fs.truncateSync(join(folder, 'huge'), 1024 * MIB + 1)

  const cli = share(folder, temporaryFolder(), '--hidden', '--peer', swarm.addresses[0])
  const { root } = await cli.waitForEvent('announced')
  expect(root).toBe(await kuboRootOf(folder, '--hidden'))

  const sizeOf = async (name) => {
    const stat = await swarm.nodes[0].ipfs('block', 'stat', `/ipfs/${root}/${name}`)
    return Number(stat.match(/Size: (\d+)/)[1])
  }
  expect(await sizeOf('206')).toBe(256 * 1024)
  expect(await sizeOf('207')).toBeLessThan(64 * 1024)
})

test('--public announces on the public protocol, here to a Kubo server on loopback', async () => {
  const config = { 'Routing.Type': 'dhtserver' }
  const server = await startKubo(1, { config })
  onTestFinished(server.stop)
  const folder = writeFiles(temporaryFolder(), { 'a.txt': 'public' })
  const flags = ['--public', '--peer', server.addresses[0], '--listen', '/ip4/127.0.0.1/tcp/0']

  const cli = share(folder, temporaryFolder(), ...flags)
  await cli.waitForStderr('1 file (6 B) will become public')
  const { root } = await cli.waitForEvent('announced')
  await expectSameTree(server.nodes[0], root, folder)
})

test('an `ipfs get` finishes across an edit, and a later reader cannot list that version', async () => {
  const large = randomBytes(64 * MIB)
  const last = Object.fromEntries(Array.from({ length: 30 }, (_, i) => [`z${i}/deep/file`, `${i}`]))
  const folder = writeFiles(temporaryFolder(), { a: 'first', large, ...last })
  const before = join(temporaryFolder(), 'before')
  fs.cpSync(folder, before, { recursive: true })
  const cli = share(folder, temporaryFolder(), '--settle', '200ms')
  const { root, addresses } = await cli.waitForEvent('ready')
  const [reader, stranger] = [swarm.nodes[2], swarm.nodes[3]]
  await stranger.ipfs('swarm', 'connect', addresses[0])
  await reader.ipfs('swarm', 'connect', addresses[0])

  // Its output is not read, so it stops inside the large file.
  const get = await fetch(`${reader.apiUrl}/get?arg=${root}&archive=true`, { method: 'POST' })
  await expect.poll(() => reader.ipfs('cat', '--offline', `${root}/a`)).toBe('first')
  writeFiles(folder, { a: 'second', 'z29/deep/added': 'added' })
  fs.appendFileSync(join(folder, 'z28/deep/file'), ' and more')
  await cli.waitForEvent('changed', { root: await kuboRootOf(folder) })
  const oldListing = await kuboRootOf(join(before, 'z29/deep'))
  await expect(reader.ipfs('block', 'stat', '--offline', oldListing)).rejects.toThrow()
  await expect(stranger.ipfs('--timeout=2s', 'ls', oldListing)).rejects.toThrow('deadline')

  const copy = temporaryFolder()
  execFileSync('tar', ['-x', '-C', copy], { input: Buffer.from(await get.arrayBuffer()) })
  execFileSync('diff', ['-r', before, join(copy, root)])
})

test("a single file has Kubo's root, and its readers and bytes are counted", async () => {
  // The last block is long enough that Kubo cannot have it from another test.
  const file = join(writeFiles(temporaryFolder(), { file: randomBytes(3 * MIB + 32) }), 'file')
  const { root, addresses, status } = await share(file, temporaryFolder()).waitForEvent('ready')
  expect(root).toBe(await kuboRootOf(file))
  await swarm.nodes[1].ipfs('swarm', 'connect', addresses[0])
  await expectSameTree(swarm.nodes[1], root, file)
  const serving = async () => (await (await fetch(`${status}status.json`)).json()).serving
  await expect.poll(serving).toMatchObject({ readers: 1, visits: 1, blocks: 5 })
  expect((await serving()).bytes).toBeGreaterThan(3 * MIB)
})

test('sharing a 10 GB file, and serving a part of it, takes under 250 MB', {
  timeout: 300_000,
}, async () => {
  const file = join(writeFiles(temporaryFolder(), { file: randomBytes(100 * MIB) }), 'file')
  fs.truncateSync(file, 10e9)
  const env = { XDG_STATE_HOME: temporaryFolder() }
  const cli = new Cli(['share', file, '--json'], { env, timeoutMs: 150_000 })
  onTestFinished(() => cli.stop('SIGKILL'))
  const { root, addresses, status } = await cli.waitForEvent('ready')
  const reader = swarm.nodes[1]
  await reader.ipfs('--timeout=30s', 'swarm', 'connect', addresses[0])
  const part = `${reader.apiUrl}/cat?arg=${root}&length=${101 * MIB}`
  const received = await fetch(part, { method: 'POST', signal: AbortSignal.timeout(90_000) })
    .then((response) => response.blob())
    .catch(async (cause) => {
      const { serving, folder } = await (await fetch(`${status}status.json`)).json()
      const seen = [
        JSON.stringify({ address: addresses[0], serving, folder }),
        ...cli.stderr,
        await reader.ipfs('swarm', 'peers', '--streams'),
        await reader.ipfs('bitswap', 'stat'),
      ]
      throw new Error(`Kubo did not get the part:\n${seen.join('\n')}`, { cause })
    })
  expect(received.size).toBe(101 * MIB)
  const [, peakKib] = fs.readFileSync(`/proc/${cli.pid}/status`, 'utf8').match(/VmHWM:\s+(\d+)/)
  expect(peakKib * 1024).toBeLessThan(250e6)
})

import { execFileSync, spawnSync } from 'node:child_process'
import { readdirSync, rmSync, statSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { expect, onTestFinished, test } from 'vitest'
import { createTestnet } from '../../src/net/testnet/index.js'
import { cidOf } from '../support/cids.js'
import { BIN } from '../support/cli.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { holdPort, setUp } from './share-support.js'

async function startTestnet(size) {
  const testnet = await createTestnet({ size })
  onTestFinished(() => testnet.stop())
  return testnet
}

const statusOf = async ({ status }) => (await fetch(`${status}status.json`)).json()

test('on the embedded network it confirms the root, and the printed find command works', async () => {
  const { share, run } = setUp()
  const cli = share()
  const findCommand = await cli.waitForStdout('softstate find')
  const address = (await cli.waitForStdout('ipfs swarm connect')).split(' ').at(-1)
  await cli.waitForStdout(/^Announced 4 blocks; 3 peers accepted\. Next republish (now|in \d)/)
  await cli.waitForStdout('Confirmed findable')

  const found = await run(...findCommand.split('softstate ')[1].split(' '))
  expect(found).toMatchObject({ code: 0, stdout: [`${address.split('/').at(-1)} ${address}`] })
  expect(await cli.stop()).toMatchObject({ code: 0, stderr: [expect.stringMatching(/^Importing/)] })
})

test.each(['sweep', 'jitter'])(
  'with %s timing it announces changes, and republishes',
  async (timing) => {
    const { folder, share, run } = setUp()
    const cli = share('--json', '--timing', timing, '--interval', '2s')
    const ready = await cli.waitForEvent('ready')
    expect(await cli.waitForEvent('announced')).toEqual({
      event: 'announced',
      root: ready.root,
      blocks: 4,
    })

    rmSync(join(folder, 'sub'), { recursive: true })
    writeFiles(folder, { 'new.txt': 'new' })
    const { root } = await cli.waitForEvent('announced', { blocks: 3 })
    await cli.waitForEvent('changed', { root })
    const found = await run('find', `/ipfs/${cidOf('new')}`, '--json', '--peer', ready.peers[1])
    expect(found.stdout.map(JSON.parse)).toMatchObject([
      { event: 'provider', addresses: ready.addresses },
    ])

    const { held, recordsAccepted } = (await statusOf(ready)).republisher
    expect(held).toBe(3)
    await expect
      .poll(async () => (await statusOf(ready)).republisher.recordsAccepted, { timeout: 30_000 })
      .toBeGreaterThanOrEqual(recordsAccepted + 9)
  },
)

test('after a SIGKILL it has the same address, and refills the embedded network', async () => {
  const { share, run } = setUp()
  const first = share('--json', '--listen', await freeAddress())
  const before = await first.waitForEvent('ready')
  await first.waitForEvent('announced')
  await first.stop('SIGKILL')

  const second = share('--json')
  const after = await second.waitForEvent('ready')
  expect(after).toMatchObject({ root: before.root, addresses: before.addresses })
  await second.waitForEvent('announced')
  expect((await run('find', `${cidOf('beta')}`, '--peer', after.peers[0])).code).toBe(0)
})

test('saved progress counts on the same network, and not on another', async () => {
  const { share } = setUp()
  const { addresses: home } = await startTestnet(1)
  const { addresses: away } = await startTestnet(1)
  const listen = await freeAddress()
  async function recordsSent(peer) {
    const cli = share('--json', '--listen', listen, '--peer', `${peer}`)
    const ready = await cli.waitForEvent('ready')
    await cli.waitForEvent('announced')
    const { republisher } = await statusOf(ready)
    expect((await cli.stop('SIGTERM')).code).toBe(0)
    return republisher.recordsAccepted
  }
  expect(await recordsSent(home[0])).toBeGreaterThanOrEqual(4)
  expect(await recordsSent(home[0])).toBeLessThan(4)
  expect(await recordsSent(away[0])).toBeGreaterThanOrEqual(4)
})

test('what was added while it was stopped is announced at the restart', async () => {
  const { folder, share, run } = setUp()
  const peer = `${(await startTestnet(1)).addresses[0]}`
  const first = share('--json', '--peer', peer)
  await first.waitForEvent('announced')
  await first.stop('SIGTERM')

  writeFiles(folder, { 'sub/new.txt': 'new' })
  await share('--json', '--peer', peer).waitForEvent('announced', { blocks: 5 })
  expect((await run('find', `${cidOf('new')}`, '--peer', peer)).code).toBe(0)
})

test('it says that a peer is unreachable, and announces once the peer is up', async () => {
  const privateKey = await generateKeyPair('Ed25519')
  const listen = await freeAddress()
  const cli = setUp().share('--json', '--peer', `${listen}/p2p/${peerIdFromPrivateKey(privateKey)}`)
  await cli.waitForEvent('ready')
  await cli.waitForStderr(
    /^warning: cannot reach .*nothing listens on that port.*retrying\. Start that peer/,
  )
  expect(cli.stdout).toHaveLength(1)

  await (await startTestnet(0)).addServer({ privateKey, addresses: { listen: [listen] } })
  await cli.waitForStderr('Reached')
  await cli.waitForEvent('announced')
})

test('its own state stays out of the folder, even with --hidden, and the key is private', async () => {
  const { folder, share } = setUp({ 'a.txt': 'alpha', '.hidden': 'hidden' })
  execFileSync('mkfifo', [join(folder, 'pipe\u001b[2J')])
  const cli = share('--json', '--hidden', '--state', join(folder, 'state'))
  expect((await cli.waitForEvent('announced')).blocks).toBe(3)
  await cli.waitForStderr('warning: left out pipe\\u001b[2J: it is a pipe')
  expect(statSync(join(folder, 'state/softstate-identity.key')).mode & 0o777).toBe(0o600)
})

test('--dry-run lists what would be shared, and leaves no state', async () => {
  const { folder, home, run } = setUp({
    'a.txt': 'alpha',
    'sub/b.log': '',
    'sub/c': 'c',
    '.env': '',
  })
  expect(
    await run('share', folder, '--dry-run', '--exclude', '*.log', '--exclude', 'typo'),
  ).toEqual({
    code: 0,
    stdout: ['a.txt', 'sub/', 'sub/c'],
    stderr: [
      expect.stringContaining('--exclude typo matches nothing'),
      'Hidden, and so left out: .env. To share one, pass --include <name>.',
      'Would share 2 files, 6 B.',
    ],
  })
  expect(readdirSync(home)).toEqual([])
})

test('a reader that has had enough ends it quietly', () => {
  const { folder, home } = setUp()
  const script = '{ "$0" "$1" share "$2"; echo "exit $?" >&2; } | true'
  const options = { env: { HOME: home, XDG_STATE_HOME: home }, encoding: 'utf8', timeout: 45_000 }
  const { stderr } = spawnSync('/bin/sh', ['-c', script, process.execPath, BIN, folder], options)
  expect(stderr).toMatch(/^Importing .*\nexit 0\n$/)
})

test('--announce replaces the address in the records', async () => {
  const { share, run } = setUp()
  const address = `/dns4/localhost/tcp/${(await holdPort()).port}`
  const cli = share('--json', '--announce', address)
  const { root, peers } = await cli.waitForEvent('ready')
  await cli.waitForEvent('announced')
  const { stdout } = await run('find', root, '--peer', peers[0])
  expect(stdout).toEqual([expect.stringMatching(`^(\\w+) ${address}/p2p/\\1$`)])
})

test('Ctrl-C while a new version is being saved stops it cleanly', async () => {
  const { folder, share } = setUp()
  const cli = share('--json')
  await cli.waitForEvent('announced')
  writeFiles(folder, { 'new.txt': 'new' })
  await cli.waitForEvent('changed')
  expect((await cli.stop()).code).toBe(0)
})

test('Ctrl-C during a long import stops it cleanly', async () => {
  const { folder, share } = setUp()
  truncateSync(join(folder, 'a.txt'), 2 ** 40)
  const cli = share()
  await cli.waitForStderr('Importing')
  expect(await cli.stop()).toMatchObject({ code: 0, stdout: [] })
})

test('find exits with 1 when nobody provides the CID, or the peer serves another DHT', async () => {
  const { run } = setUp()
  const { addresses } = await startTestnet(1)
  const find = ['find', `${cidOf('absent')}`, '--peer', `${addresses[0]}`]
  expect(await run(...find)).toEqual({
    code: 1,
    stdout: [],
    stderr: [`error: No provider of ${cidOf('absent')} was found`],
  })
  const { code, stderr } = await run(...find, '--protocol', '/other/kad/1.0.0', '--timeout', '3s')
  expect(code).toBe(1)
  expect(stderr[0]).toContain('It serves /ipfs/lan/kad/1.0.0')
  expect(stderr[1]).toBe('error: No DHT server was reached within 3 s')
})

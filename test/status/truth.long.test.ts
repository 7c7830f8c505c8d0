import { renameSync } from 'node:fs'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { expect, onTestFinished, test } from 'vitest'
import { mirrorFolder } from '../../src/apps/index.js'
import { mirrorVerdict } from '../../src/apps/mirror/verdict.js'
import { hubRelay } from '../../src/net/index.js'
import { setUp } from '../cli/share-support.js'
import { startFollower, startSender } from '../follow/support.js'
import { cidOf } from '../support/cids.js'
import { eventually, startTestnet } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const getJson = async (url) => (await fetch(url)).json()
const getText = async (url) => (await fetch(url)).text()

test('a share is red while its only server is down, and refills it when it is back', async () => {
  const testnet = await startTestnet(0)
  const privateKey = await generateKeyPair('Ed25519')
  const kept = { privateKey, addresses: { listen: [await freeAddress()] } }
  const server = await testnet.addServer(kept)
  const address = `${server.getMultiaddrs()[0]}`
  const { share, run } = setUp()
  const cli = share('--json', '--peer', address)
  const { status } = await cli.waitForEvent('ready')
  await cli.waitForEvent('announced')
  const view = await getJson(`${status}view.json`)
  expect(view.verdict.level).toBe('good')
  expect(view.figures.find(({ label }) => label.startsWith('Replicas'))).toMatchObject({
    value: '1',
    note: 'median; fewest 1, most 1',
  })

  await server.stop()
  await cli.waitForStderr('cannot reach')
  await eventually(async () => (await getJson(`${status}view.json`)).verdict).toMatchObject({
    level: 'bad',
    headline: 'Not findable: offline',
    detail: expect.stringMatching(`${address}.*own address still works`),
  })
  expect(await getText(`${status}metrics`)).toContain('softstate_findable 0\n')
  expect((await run('status')).stdout[0]).toMatch(/^Not findable: offline/)

  await testnet.addServer(kept)
  await eventually(() => getText(`${status}metrics`)).toContain('softstate_findable 1\n')
  expect((await run('find', `${cidOf('beta')}`, '--peer', address)).code).toBe(0)
})

test('a follower is red once the share is gone, though a DHT server stays', async () => {
  const [sender, [server]] = [await startSender(), (await startTestnet(1)).addresses]
  const follower = await startFollower([sender.address, '--peer', `${server}`])
  await sender.say(1, 'a')
  await eventually(follower.report).toMatchObject({ peers: 2, verdict: { level: 'good' } })

  await sender.node.stop()
  await eventually(follower.report).toMatchObject({ peers: 1, verdict: { level: 'bad' } })
  expect(await getText(`${follower.url}metrics`)).toContain('softstate_in_step 0\n')
})

test('a mirror names its dead hub within seconds, though the origin stays connected', async () => {
  const { addresses, servers } = await startTestnet(1)
  const origin = await startShare(writeFiles(temporaryFolder(), { a: 'a' }))
  const mirror = await mirrorFolder(origin.status().addresses[0], temporaryFolder(), {
    peers: addresses.map(String),
    stateDir: temporaryFolder(),
  })
  onTestFinished(() => mirror.stop())
  await eventually(() => mirrorVerdict(mirror.status()).level).toBe('good')

  await servers[0].stop()
  await eventually(() => mirror.status().peerProblems).toHaveLength(1)
  expect(mirror.status()).toMatchObject({ findable: false, peers: 1 })
  expect(mirrorVerdict(mirror.status())).toMatchObject({
    headline: 'Not findable: offline',
    detail: expect.stringContaining(`${addresses[0]}`),
  })
})

test('a closed port, a wrong peer id and a wrong protocol each get their cause and next step', async () => {
  const [address] = (await startTestnet(1)).addresses.map(String)
  const stranger = `/p2p/${peerIdFromPrivateKey(await generateKeyPair('Ed25519'))}`
  const cases = [
    [[`${await freeAddress()}${stranger}`], 'nothing listens on that port', 'Start that peer'],
    [[address.replace(/\/p2p.*/, stranger)], 'another peer id', 'Copy the address anew'],
    [
      [address, '--protocol', '/x/kad/1'],
      'is not a server of /x/kad/1',
      'pass --protocol /ipfs/lan/kad/1.0.0.',
    ],
  ]
  for (const [flags, cause, next] of cases) {
    const { share, run } = setUp()
    const cli = share('--json', '--peer', ...flags)
    const { status } = await cli.waitForEvent('ready')
    expect(await cli.waitForStderr(next)).toContain(cause)
    expect((await run('status')).stdout.slice(0, 2)).toEqual([
      expect.stringMatching(`^Not findable: offline.*${cause}`),
      expect.stringMatching(`^Next: .*${next}`),
    ])
    expect((await fetch(`${status}healthz`)).status).toBe(503)
    expect((await cli.stop()).stdout.join()).not.toContain('findable')
  }
})

test('a folder that goes is named, in the terminal and in the verdict', async () => {
  const { folder, share } = setUp()
  const cli = share('--json', '--settle', '0')
  const { status } = await cli.waitForEvent('ready')
  await cli.waitForEvent('findable')
  const away = `${temporaryFolder()}/away`
  renameSync(folder, away)
  await cli.waitForStderr(`cannot read ${folder} (it has vanished)`)
  await eventually(() => getJson(`${status}healthz`)).toMatchObject({
    detail: `Cannot read ${folder}: it has vanished.`,
    next: expect.stringContaining('Put it back'),
  })
  renameSync(away, folder)
  await cli.waitForEvent('findable')
})

test('a follower of a DHT server is red, and is told which address to give', async () => {
  const follower = await startFollower([`${(await startTestnet(1)).addresses[0]}`])
  await eventually(follower.report).toMatchObject({
    verdict: { level: 'bad', headline: 'Not a share', next: expect.stringContaining('follow') },
  })
})

test("a group's hub is no fault beside a followed address, and is one in place of it", async () => {
  const hub = await (await startTestnet(0)).addServer({ services: { hub: hubRelay() } })
  const address = `${hub.getMultiaddrs()[0]}`
  const mistaken = await startFollower([address])
  const sender = await startSender()
  const follower = await startFollower([sender.address, '--peer', address])
  await sender.say(1, 'a')
  await eventually(mistaken.report).toMatchObject({ verdict: { headline: 'Not a share' } })
  await eventually(follower.report).toMatchObject({ peers: 2, verdict: { level: 'good' } })
  expect((await follower.stop()).stderr.join()).not.toContain('warning')
})

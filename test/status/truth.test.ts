import { renameSync } from 'node:fs'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { expect, test } from 'vitest'
import { hubRelay } from '../../src/net/index.js'
import { holdPort, setUp } from '../cli/share-support.js'
import { startFollower, startSender } from '../follow/support.js'
import { cidOf } from '../support/cids.js'
import { eventually, startTestnet } from '../support/dht.js'
import { addressOf, startGossipNode, until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const getJson = async (url) => (await fetch(url)).json()
const getText = async (url) => (await fetch(url)).text()

test('a share is red while its only server is down, and refills it when it is back', async () => {
  const testnet = await startTestnet(0)
  const privateKey = await generateKeyPair('Ed25519')
  const server = await testnet.addServer({ privateKey })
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
    detail: expect.stringContaining(address),
  })
  expect(await getText(`${status}metrics`)).toContain('softstate_findable 0\n')
  expect((await run('status')).stdout[0]).toMatch(/^Not findable: offline/)

  await testnet.addServer({ privateKey, addresses: { listen: [address.split('/p2p')[0]] } })
  await eventually(() => getText(`${status}metrics`)).toContain('softstate_findable 1\n')
  expect((await run('find', `${cidOf('beta')}`, '--peer', address)).code).toBe(0)
})

test('a follower with a relay is red once the share is gone, and green when the relay has news', async () => {
  const sender = await startSender()
  const relay = await startGossipNode()
  relay.services.pubsub.subscribe(sender.topic)
  const follower = await startFollower([sender.address, '--peer', `${addressOf(relay)}`])
  await sender.say(1, 'a')
  await eventually(follower.report).toMatchObject({ peers: 2, verdict: { level: 'good' } })

  await sender.node.stop()
  await eventually(follower.report).toMatchObject({
    peers: 1,
    verdict: { level: 'bad', headline: 'Connected to relays only' },
  })
  expect(await getText(`${follower.url}metrics`)).toContain('softstate_in_step 0\n')

  const moved = await startSender({ privateKey: sender.privateKey })
  await relay.dial(addressOf(moved.node))
  await until(() => relay.services.pubsub.getMeshPeers(sender.topic).length > 0)
  await moved.say(1, 'a')
  await eventually(follower.report).toMatchObject({ link: 'relayed', verdict: { level: 'good' } })
})

test('a closed port, a wrong peer id and a wrong protocol each get their cause and next step', async () => {
  const [address] = (await startTestnet(1)).addresses.map(String)
  const stranger = `/p2p/${peerIdFromPrivateKey(await generateKeyPair('Ed25519'))}`
  const { port, release } = await holdPort()
  await release()
  const cases = [
    [[`/ip4/127.0.0.1/tcp/${port}${stranger}`], 'nothing listens on that port', 'Start that peer'],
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

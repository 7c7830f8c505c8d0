import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { peerIdFromString } from '@libp2p/peer-id'
import { expect, onTestFinished, test } from 'vitest'
import { holdPort, setUp } from '../cli/share-support.js'
import { Cli } from '../support/cli.js'
import { eventually } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { startClient } from '../support/shares.js'

function start(home, ...args) {
  const cli = new Cli([...args, '--json'], { env: { XDG_STATE_HOME: home } })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

const getJson = async (url) => (await fetch(url)).json()

test('identity, port, records, addresses and names outlast a SIGKILL, with the share gone', async () => {
  const { folder, home, share, run } = setUp()
  const first = start(home, 'hub', '--listen', await freeAddress())
  const { addresses } = await first.waitForEvent('ready')
  expect(addresses).toEqual([expect.stringMatching(/^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/p2p\/\w+$/)])
  const peer = ['--peer', addresses[0]]
  const sharing = share('--json', '--settle', '50ms', ...peer)
  const ready = await sharing.waitForEvent('ready')
  const follower = start(home, 'follow', `/ipns/${ready.name}`, ...peer)
  await follower.waitForEvent('version', { root: ready.root })
  await sharing.waitForEvent('announced', { root: ready.root })
  writeFiles(folder, { new: 'new' })
  const { root } = await sharing.waitForEvent('changed')
  expect(await follower.waitForEvent('version')).toEqual({
    event: 'version',
    root,
    version: expect.any(Number),
  })
  const page = (await follower.waitForEvent('ready')).status
  await eventually(async () => (await getJson(`${page}status.json`)).verdict.level).toBe('good')
  await sharing.waitForEvent('announced', { root })
  await sharing.waitForEvent('named', { root })
  expect((await sharing.stop()).stderr.join()).not.toMatch('warning')
  await Promise.all([follower.stop(), first.stop('SIGKILL')])

  const second = start(home, 'hub')
  const { status, ...again } = await second.waitForEvent('ready')
  expect(again.addresses).toEqual(addresses)
  const id = ready.addresses[0].split('/').at(-1)
  expect((await run('find', ready.name, '--json', ...peer)).stdout.map(JSON.parse)).toEqual([
    { event: 'resolved', name: ready.name, root },
    { event: 'provider', id, addresses: ready.addresses },
  ])
  const found = await (await startClient(addresses)).peerRouting.findPeer(peerIdFromString(id))
  expect(found.multiaddrs.map((each) => `${each}/p2p/${id}`)).toEqual(ready.addresses)
  expect(await getJson(`${status}status.json`)).toMatchObject({
    command: 'hub',
    verdict: { level: 'good', detail: expect.stringContaining('Only this machine') },
    records: 6,
    providers: 1,
    names: 1,
  })
  expect(await (await fetch(`${status}metrics`)).text()).toContain('softstate_hub_names 1\n')
  expect(await second.stop()).toMatchObject({ code: 0, stderr: [] })
})

test('a hub at a limit says which, and a deleted state folder ends it', async () => {
  const { home, share } = setUp()
  const hub = start(home, 'hub', '--limit', 'recordsPerHost=2')
  const { addresses, status } = await hub.waitForEvent('ready')
  share('--peer', addresses[0])
  await hub.waitForStderr('refused a record from 127.0.0.1: recordsPerHost is 2')
  await eventually(() => getJson(`${status}status.json`)).toMatchObject({
    records: 2,
    verdict: { level: 'bad', next: expect.stringContaining('--limit recordsPerHost=') },
  })
  rmSync(join(home, 'softstate', 'hub'), { recursive: true })
  expect(await hub.exited).toMatchObject({ code: 1 })
  expect(hub.stderr.at(-1)).toMatch(/^error: .*deleted/)
})

test('wrong usage and a taken port are told apart', async () => {
  const { run } = setUp()
  const { port } = await holdPort()
  const name = '12D3KooWKnDdG3iXw9eTFijk3EWSunZcFi54Zka4wmtqtt6rPxc8'
  for (const [args, code, words] of [
    [['hub', '--limit', 'name=1'], 2, '--limit has no "name". Choose from records,'],
    [['hub', '--protocol', '/ipfs/kad/1.0.0'], 2, 'is the public DHT'],
    [['hub', '--listen', `/ip4/127.0.0.1/tcp/${port}`], 1, 'address already in use'],
    [['follow', name], 2, 'Name a network with --peer or --public'],
  ]) {
    expect(await run(...args)).toEqual({
      code,
      stdout: [],
      stderr: [expect.stringContaining(words)],
    })
  }
})

test.skipIf(process.platform !== 'linux')(
  'connections get at most half of its descriptors',
  async () => {
    const within = ['sh', '-c', 'ulimit -n 256 && exec "$@"', 'sh']
    const hub = new Cli(['hub', '--json'], { within, env: { XDG_STATE_HOME: setUp().home } })
    onTestFinished(async () => void (await hub.stop('SIGKILL')))
    const { status } = await hub.waitForEvent('ready')
    expect((await getJson(`${status}status.json`)).limits.connections).toBe(128)
  },
)

import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { cidOf } from '../test/support/cids.js'
import { Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { Internet } from './support/internet.js'
import { untilRouted } from './support/kubo.js'
import { type PublicServer, startServers, startUser } from './support/public-kubo.js'
import { runRecipe } from './support/recipes.js'

const LIBRARY_NODE = fileURLToPath(new URL('support/library-node.mjs', import.meta.url))
const POLL = { timeout: 60_000, interval: 250 }

let internet: Internet
let servers: PublicServer[]

beforeAll(async () => {
  internet = await Internet.create()
  servers = await startServers(internet, 4)
})

afterAll(async () => {
  await Promise.all(servers?.map((server) => server.stop()) ?? [])
  internet?.destroy()
})

const bootstrap = () => servers.map(({ address }) => address)
const onPublicDht = () => ['--public', '--peer', servers[0].address]

/** The first verdict can come while it has met only one relay. */
async function untilPunchedWithTwoRelays(cli) {
  for (;;) {
    const event = await cli.waitForEvent('reachability', { kind: 'punched' })
    if (event.relays.length >= 2) return event
  }
}

/** What a test starts, ended with it. Tests that run at once cannot use the global hook. */
function tools({ onTestFinished }) {
  const newFolder = () => {
    const path = mkdtempSync(join(tmpdir(), 'softstate-reach-'))
    onTestFinished(() => rmSync(path, { recursive: true, force: true }))
    return path
  }
  const env = { XDG_STATE_HOME: newFolder() }
  const start = ({ within }, args, options = {}) => {
    const program = new Cli(args, { within, env, ...options })
    onTestFinished(async () => void (await program.stop('SIGKILL')))
    return program
  }
  const startKubo = async (host, config, peers = bootstrap()) => {
    const kubo = await startUser(host, peers, config)
    onTestFinished(() => kubo.stop())
    return kubo
  }
  return {
    newFolder,
    start,
    startKubo,
    folderOf: (bytes) => writeFiles(newFolder(), { 'a.bin': randomBytes(bytes), 'b.txt': 'b' }),
    async share(host, folder, flags = onPublicDht()) {
      const cli = start(host, ['share', folder, '--json', ...flags])
      const { root, addresses } = await cli.waitForEvent('ready')
      const status = async () =>
        JSON.parse((await runCli(['status', '--json'], { ...host, env })).stdout[0])
      return { cli, root, addresses, peerId: addresses[0].split('/').at(-1), status }
    },
    /** A new Kubo, which is told only of the DHT. */
    async expectFetched(host, root, folder, peers) {
      const kubo = await startKubo(host, {}, peers)
      const copy = join(newFolder(), 'copy')
      await kubo.ipfs('--timeout=90s', 'get', root, '-o', copy)
      execFileSync('diff', ['-r', folder, copy])
      return kubo
    },
    connect: (host, peerId) =>
      start(host, [servers[0].address, peerId], { script: LIBRARY_NODE }).waitForEvent('result'),
  }
}

test('a public host announces its address, and rejoins with its bootstrap peers down', async (context) => {
  const { share, folderOf, expectFetched } = tools(context)
  const [host, folder] = [await internet.addPublicHost(), folderOf(1000)]
  const first = await share(host, folder)
  expect(first.addresses[0]).toMatch(`/ip4/${host.ip}/tcp/`)
  await first.cli.waitForEvent('reachability', { kind: 'public' })
  await first.cli.waitForEvent('announced')
  await expectFetched(await internet.addHome(), first.root, folder)
  await first.cli.stop()
  expect(host.packetsSent()).toBeGreaterThan(0)

  // Kubo's bootstrap peers are not on this internet.
  writeFiles(folder, { 'new.txt': 'new' })
  const second = await share(host, folder, ['--public'])
  await second.cli.waitForEvent('reachability', { kind: 'public' })
  await second.cli.waitForEvent('announced')
  await expectFetched(await internet.addHome(), second.root, folder)
})

test('with no flag, not one packet leaves a public host', async (context) => {
  const { share, folderOf } = tools(context)
  const host = await internet.addPublicHost()
  const { cli } = await share(host, folderOf(1000), [])
  await cli.waitForEvent('findable')
  await cli.stop()
  expect(host.packetsSent()).toBe(0)
})

test('100 MB go whole from one NAT to another', async (context) => {
  const { share, folderOf, expectFetched } = tools(context)
  const [home, folder] = [await internet.addHome(), folderOf(100e6)]
  const { cli, root, peerId, status } = await share(home, folder)
  const { relays, outsideHost } = await untilPunchedWithTwoRelays(cli)
  expect([relays.length, outsideHost]).toEqual([2, home.outsideIp])
  await cli.waitForEvent('announced')
  const kubo = await expectFetched(await internet.addHome(), root, folder)
  const connection = new RegExp(`^/ip4/${home.outsideIp}/tcp/\\d+/p2p/${peerId}$`, 'm')
  expect(await kubo.ipfs('swarm', 'peers')).toMatch(connection)
  expect(await status()).toMatchObject({
    verdict: { level: 'good' },
    reachability: { kind: 'punched', punches: { succeeded: 1, failed: 0 } },
  })
  expect(cli.stderr.join('\n')).not.toMatch(/warning/i)
})

test('from behind NAT, a public reader fetches, and a restart sends no block again', async (context) => {
  const { share, folderOf, expectFetched } = tools(context)
  const [home, folder] = [await internet.addHome(), folderOf(5e6)]
  const first = await share(home, folder)
  await first.cli.waitForEvent('announced')
  await expectFetched(await internet.addPublicHost(), first.root, folder)
  await first.cli.stop()

  const second = await share(home, folder)
  expect([...second.addresses].sort()).toEqual([...first.addresses].sort())
  await second.cli.waitForEvent('announced')
  // The root alone, to show that the servers still listen.
  expect((await second.status()).republisher.recordsAccepted).toBeLessThanOrEqual(servers.length)
})

test('a NAT that changes ports, but always in the same way, is punched', async (context) => {
  const { share, folderOf, expectFetched } = tools(context)
  const folder = folderOf(1000)
  const { cli, root } = await share(await internet.addHome({ shiftsPorts: true }), folder)
  await cli.waitForEvent('reachability', { kind: 'punched' })
  await cli.waitForEvent('announced')
  await expectFetched(await internet.addHome(), root, folder)
})

describe.concurrent('while waiting for timers', () => {
  test('relays that die are replaced', async (context) => {
    const own = await startServers(internet, 4)
    context.onTestFinished(async () => void (await Promise.all(own.map((server) => server.stop()))))
    const peers = own.map(({ address }) => address)
    const { share, folderOf, expectFetched } = tools(context)
    const folder = folderOf(1e6)
    const flags = ['--public', '--peer', peers[0]]
    const { cli, root, status } = await share(await internet.addHome(), folder, flags)
    const { relays } = await untilPunchedWithTwoRelays(cli)
    await cli.waitForEvent('announced')

    // One ends its connections, and the other only falls silent.
    const [killed, unplugged] = relays.map((id) => own.find(({ peerId }) => peerId === id))
    await killed.stop()
    unplugged.host.unplug()
    const dead = new RegExp(relays.join('|'))
    const living = async () => (await status()).reachability.relays.filter((id) => !dead.test(id))
    await context.expect.poll(living, { ...POLL, interval: 4_000 }).toHaveLength(2)
    expect(`${(await status()).addresses}`).not.toMatch(dead)
    await expectFetched(
      await internet.addHome(),
      root,
      folder,
      peers.filter((peer) => !dead.test(peer)),
    )
  })

  test('a NAT that randomises ports gets the honest verdict', async (context) => {
    const { share, folderOf, expectFetched, connect } = tools(context)
    const [home, folder] = [await internet.addHome({ randomisesPorts: true }), folderOf(1e6)]
    const { cli, root, peerId, status } = await share(home, folder)
    await cli.waitForStderr(/not reachable.*another port.*Forward a TCP port/)
    await cli.waitForEvent('announced')
    expect(await status()).toMatchObject({
      findable: false,
      verdict: { level: 'bad', next: expect.stringContaining('Forward a TCP port') },
      reachability: { kind: 'relay-only', problem: { cause: 'ports-randomised' } },
    })
    // Both halves of what it says are true.
    const [result] = await Promise.all([
      connect(await internet.addHome(), peerId),
      expectFetched(await internet.addPublicHost(), root, folder),
    ])
    expect(result).toMatchObject({
      name: 'NoDirectPathError',
      message: expect.stringContaining('no direct path'),
    })
  })

  test('its cure works: a forwarded port is announced, and so is a new outside address', async (context) => {
    const { share, folderOf, expectFetched } = tools(context)
    const [home, folder] = [await internet.addHome({ randomisesPorts: true }), folderOf(1000)]
    home.forwardPort(4002)
    const flags = [...onPublicDht(), '--listen', '/ip4/0.0.0.0/tcp/4002']
    const { cli, root, peerId } = await share(home, folder, flags)
    await cli.waitForEvent('reachability', { kind: 'public', outsideHost: home.outsideIp })
    await cli.waitForEvent('announced')

    const old = home.outsideIp
    home.renumber()
    const now = await cli.waitForEvent('reachability', {
      kind: 'public',
      outsideHost: home.outsideIp,
    })
    expect(now.addresses).toContain(`/ip4/${home.outsideIp}/tcp/4002/p2p/${peerId}`)
    expect(`${now.addresses}`).not.toContain(old)
    const find = () => runCli(['find', root, ...onPublicDht()], servers[1].host)
    await context.expect
      .poll(async () => `${(await find()).stdout}`, POLL)
      .toContain(home.outsideIp)
    await expectFetched(await internet.addHome(), root, folder)
  })

  test('holes are punched from a new outside address', async (context) => {
    const { share, folderOf, expectFetched } = tools(context)
    const [home, folder] = [await internet.addHome(), folderOf(1000)]
    const { cli, root, peerId, status } = await share(home, folder)
    await cli.waitForEvent('announced')
    // A Go relay prefers a connection with open streams, even a dead one, for up to a minute.
    const streamsAt = async (server) => {
      const { Peers } = JSON.parse(await server.ipfs('swarm', 'peers', '--streams', '--enc=json'))
      return Peers.filter(({ Peer }) => Peer === peerId).flatMap(({ Streams }) => Streams ?? [])
    }
    const streams = async () => (await Promise.all(servers.map(streamsAt))).flat()
    await context.expect.poll(streams, { ...POLL, interval: 1_000 }).toEqual([])
    home.renumber()
    await context.expect
      .poll(async () => (await status()).reachability, { ...POLL, interval: 2_000 })
      .toMatchObject({ kind: 'punched', outsideHost: home.outsideIp })
    await expectFetched(await internet.addHome(), root, folder)
  })

  test('a reader punches through to Kubo behind NAT', async (context) => {
    const { startKubo, connect } = tools(context)
    const home = await internet.addHome()
    const kubo = await startKubo(home, {
      'Internal.Libp2pForceReachability': 'private',
      'Swarm.RelayClient.StaticRelays': [servers[0].address],
    })
    await context.expect.poll(() => kubo.ipfs('id'), POLL).toContain('/p2p-circuit')
    expect(await connect(await internet.addHome(), kubo.peerId)).toMatchObject({
      address: `/ip4/${home.outsideIp}/tcp/4001/p2p/${kubo.peerId}`,
      status: 'open',
    })
  })
})

describe('with one peer', () => {
  async function startHub({ start }, place = undefined) {
    const host = place ?? (await internet.addPublicHost())
    const hub = start(host, ['hub', '--json', '--open', '--listen', '/ip4/0.0.0.0/tcp/4001'])
    const { addresses } = await hub.waitForEvent('ready')
    return ['--peer', addresses.find((address) => address.includes(host.ip))]
  }

  test('a hub lets followers behind another NAT, and behind the same one, find the share', async (context) => {
    const { share, folderOf, start, newFolder } = tools(context)
    const flags = await startHub({ start })
    const [home, away] = [await internet.addHome(), await internet.addHome()]
    const { cli, root, addresses } = await share(home, folderOf(1000), flags)
    await cli.waitForEvent('reachability', { kind: 'punched' })
    await cli.waitForEvent('announced')
    const found = await start(away, ['find', root, '--json', ...flags]).waitForEvent('provider')
    expect(found.addresses).toContain(addresses[0])
    expect(addresses[0]).toContain(`${flags[1]}/p2p-circuit`)
    for (const host of [away, home.addNeighbour()]) {
      const follower = start(host, ['follow', addresses[0], '--state', newFolder()])
      await follower.waitForStdout(root)
      await follower.stop()
    }
  })

  test.for([
    ['public', () => internet.addPublicHost()],
    ['relay-only', () => internet.addHome({ randomisesPorts: true })],
  ])('a hub is enough to learn that the share is %s', async ([kind, place], context) => {
    const { share, folderOf, start } = tools(context)
    const { cli } = await share(await place(), folderOf(1), await startHub({ start }))
    expect(await cli.waitForEvent('reachability')).toMatchObject({ kind })
  })

  test('a hub on the LAN makes the share listen there', async (context) => {
    const { share, folderOf, start } = tools(context)
    const home = await internet.addHome()
    const { cli, addresses } = await share(
      home,
      folderOf(1),
      await startHub({ start }, home.addNeighbour()),
    )
    expect(await cli.waitForEvent('reachability')).toMatchObject({ kind: 'lan' })
    expect(addresses[0]).toContain(home.ip)
  })

  test('a relay that is no hub leaves the share on loopback, and it says so', async (context) => {
    const { share, folderOf } = tools(context)
    const home = await internet.addHome()
    const { cli } = await share(home, folderOf(1), ['--peer', servers[0].address])
    expect(await cli.waitForEvent('reachability')).toMatchObject({
      problem: { cause: 'not-listening' },
      addresses: [expect.stringContaining('/ip4/127.0.0.1/')],
      relays: [],
    })
    const [program, ...args] = [...home.within, 'ss', '--listening', '--tcp', '--numeric', '-H']
    expect(`${execFileSync(program, args)}`).not.toMatch(/0\.0\.0\.0:\d/)
  })
})

test.for([
  ['public', () => internet.addPublicHost()],
  ['punched', () => internet.addHome()],
])(
  'the js-libp2p node of the manual becomes %s, and Kubo finds and reaches it',
  async ([kind, place], context) => {
    const cid = cidOf(kind)
    const program = runRecipe('Add it to a js-libp2p node', await place(), {
      before: `import { CID } from 'multiformats/cid'
      const peers = ['${servers[0].address}'], cid = CID.parse('${cid}')`,
    })
    await program.waitForStdout(kind)
    const kubo = await tools(context).startKubo(await internet.addHome())
    await untilRouted(kubo)
    const provider = await kubo.ipfs('routing', 'findprovs', '-n1', `${cid}`)
    await kubo.ipfs('swarm', 'connect', `/p2p/${provider}`)
    const direct = new RegExp(`^/ip4/[\\d.]+/tcp/\\d+/p2p/${provider}$`, 'm')
    await expect.poll(() => kubo.ipfs('swarm', 'peers'), POLL).toMatch(direct)
  },
)

import { chmodSync, cpSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { multiaddr } from '@multiformats/multiaddr'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { planShare } from '../../src/apps/share/plan.js'
import { isOnThisMachine, portOf } from '../../src/net/addresses.js'
import { chooseNetwork } from '../../src/net/node/network.js'
import { isConfined } from '../../src/net/node/node.js'
import { IDENTITY_FILE, loadIdentity } from '../../src/runtime/identity.js'
import { Lifetime } from '../../src/runtime/lifetime.js'
import { Ports } from '../../src/runtime/ports.js'
import { cidOf } from '../support/cids.js'
import { freeAddress } from '../support/free-port.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { handOutFreePorts, holdPort, setUp } from './share-support.js'

const FIXTURE_PEER = '12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN'
const PEER = `/ip4/127.0.0.1/tcp/1/p2p/${FIXTURE_PEER}`
const HOUR_MS = 3_600_000

const oneLine = (code, text) => ({ code, stdout: [], stderr: [expect.stringContaining(text)] })

function copyOfFixture(name) {
  const folder = temporaryFolder()
  cpSync(new URL(`../fixtures/${name}`, import.meta.url), folder, { recursive: true })
  return folder
}

describe('one clear line and a non-zero exit', () => {
  test.for([
    [['share', '<dir>/missing'], 1, 'there is no such folder'],
    [['share', '/dev/null'], 1, 'it is a pipe, socket or device'],
    [['share', '<dir>/a.txt', '--exclude', '*.txt'], 1, 'it is excluded'],
    [['share', '<dir>/a.txt', '--state', '<dir>'], 1, 'own state'],
    [['share', '<dir>', '--settle', '2h'], 2, '--settle must be from 0 to 1h'],
    [['share', '<dir>', '--peer', 'localhost:4001'], 2, "is not a peer's TCP address"],
    [['share', '<dir>', '--interval', '30'], 2, 'a positive duration with a unit'],
    [
      ['share', '<dir>', '--protocol', '/my/kad'],
      2,
      '--protocol goes with --peer, and not with --public',
    ],
    [['share', '<dir>', '--rescan', '10ms'], 2, '--rescan must be at least 1s'],
    [['find', 'not-a-cid', '--peer', PEER], 2, 'is not a CID'],
    [['find', `${cidOf('')}`], 2, 'Name a network with --peer or --public'],
  ])('for %j', async ([args, code, text]) => {
    const { folder, run } = setUp()
    expect(await run(...args.map((arg) => arg.replace('<dir>', folder)))).toEqual(
      oneLine(code, text),
    )
  })

  test('for a port in use', async () => {
    const { folder, run } = setUp()
    const listen = `/ip4/127.0.0.1/tcp/${(await holdPort()).port}`
    const text = `Cannot listen on ${listen}: address already in use`
    expect(await run('share', folder, '--listen', listen)).toEqual(oneLine(1, text))
  })

  test('for a state folder in use', async () => {
    const { folder, run, share } = setUp()
    await share('--json').waitForEvent('ready')
    expect(await run('share', `${folder}/sub/..`)).toEqual(
      oneLine(1, 'in use by another process. Stop that one, or give this one a --state'),
    )
  })
})

test.each([
  [{ peers: ['/ip4/127.0.0.1/tcp/4001'] }, "not a peer's TCP address"],
  [{ peers: [PEER.replace('tcp/1', 'udp/1/quic-v1')] }, "not a peer's TCP address"],
  [{ peers: [PEER.slice(0, -1)] }, "not a peer's TCP address"],
  [{ listen: ['/ip4/127.0.0.1/tcp/70000'] }, 'not a TCP address to listen on'],
  [{ announce: ['example'] }, 'not a TCP address to announce'],
  [{ protocol: '/my/kad/1.0.0' }, 'protocol goes with peers'],
  [{ protocol: '/ipfs/kad/1.0.0', peers: [PEER] }, 'join it with public'],
  [{ intervalMs: 48 * HOUR_MS }, 'at most 47h'],
  [{ intervalMs: 39 * HOUR_MS, timing: 'jitter' }, 'at most 38h'],
  [{ intervalMs: 10 }, 'at least 1s'],
  [{ exclude: [''] }, 'needs a glob'],
  [{ stateDir: '.' }, 'must not be the shared folder'],
])('the option %j is refused', async (options, text) => {
  await expect(planShare('.', options)).rejects.toMatchObject({
    name: 'InvalidOptionsError',
    message: expect.stringContaining(text),
  })
})

test.each([
  ['sweep', 47],
  ['jitter', 38],
])('%s takes the longest interval that the error names', async (timing, hours) => {
  const plan = await planShare('.', { timing, intervalMs: hours * HOUR_MS })
  expect(plan.timing.intervalMs).toBe(hours * HOUR_MS)
})

test('the node is confined to this machine unless a flag names something beyond it', () => {
  const loopback = [multiaddr('/ip4/127.0.0.1/tcp/0')]
  expect(isConfined(chooseNetwork({}), loopback)).toBe(true)
  expect(isConfined(chooseNetwork({ peers: [PEER] }), loopback)).toBe(true)
  expect(isConfined(chooseNetwork({}), [multiaddr('/ip4/0.0.0.0/tcp/0')])).toBe(false)
  expect(isConfined(chooseNetwork({ public: true }), loopback)).toBe(false)
  const addresses = ['/ip6/::1', '/dns4/localhost', '/ip4/192.0.2.1', '/dns4/127.0.0.1.example']
  const answers = addresses.map((address) => isOnThisMachine(multiaddr(`${address}/tcp/1`)))
  expect(answers).toEqual([true, true, false, false])
})

describe('the identity key', () => {
  test('opens from the version 1 fixture, and is made private again', async () => {
    const folder = copyOfFixture('identity-v1')
    chmodSync(join(folder, IDENTITY_FILE), 0o644)
    expect((await loadIdentity(folder)).publicKey.toString()).toBe(FIXTURE_PEER)
    expect(statSync(join(folder, IDENTITY_FILE)).mode & 0o777).toBe(0o600)
  })

  test('is refused and left as it is when damaged', async () => {
    const folder = copyOfFixture('identity-v1')
    const path = join(folder, IDENTITY_FILE)
    const key = readFileSync(path)
    const place = fc.nat(key.length - 1)
    const flipped = place.map((at) => key.map((byte, index) => (index === at ? byte ^ 0x10 : byte)))
    const damage = fc.oneof(
      flipped,
      place.map((length) => key.subarray(0, length)),
      fc.uint8Array(),
    )
    for (const bytes of fc.sample(damage, { seed: 1, numRuns: 100 })) {
      writeFileSync(path, bytes)
      await expect(loadIdentity(folder)).rejects.toThrow('Cannot use the identity key')
      expect(readFileSync(path).equals(bytes)).toBe(true)
    }
  })
})

describe('the kept port', () => {
  const ANY = [multiaddr('/ip4/127.0.0.1/tcp/0')]

  async function chooseForOneRun(listen, folder, onEvent) {
    const life = new Lifetime({ onEvent })
    return new Ports(folder, life).choose(listen).finally(life.stop)
  }

  async function choose(folder) {
    const warnings = []
    const [address] = await chooseForOneRun(ANY, folder, ({ port }) => warnings.push(port))
    return { port: portOf(address), warnings }
  }

  test('is not left held by a choice that outlasts the run', async () => {
    await handOutFreePorts()
    const life = new Lifetime({})
    const choosing = new Ports(temporaryFolder(), life).choose(ANY)
    await life.stop()
    const port = portOf((await choosing)[0])
    expect(await holdPort(port)).toMatchObject({ port })
  })

  test('opens from the version 1 fixture', async () => {
    expect(await choose(copyOfFixture('ports-v1'))).toEqual({ port: 24817, warnings: [] })
  })

  test('gives way, with a warning, when something else has taken it', async () => {
    await handOutFreePorts()
    const folder = temporaryFolder()
    const { port } = await choose(folder)
    await holdPort(port)
    const next = await choose(folder)
    expect(next.warnings).toEqual([port])
    expect(await choose(folder)).toEqual({ port: next.port, warnings: [] })
  })

  test.each([0, 1])('is kept beside a fixed port on that host (in place %i)', async (place) => {
    await handOutFreePorts()
    const folder = temporaryFolder()
    const fixed = multiaddr(await freeAddress())
    const listen = [multiaddr('/ip4/127.0.0.1/tcp/0')]
    listen.splice(place, 0, fixed)
    const chooseBoth = async () => (await chooseForOneRun(listen, folder, expect.fail)).map(String)
    const first = await chooseBoth()
    expect(first[place]).toBe(String(fixed))
    expect(first[1 - place]).not.toBe(String(fixed))
    expect(await chooseBoth()).toEqual(first)
  })

  test('is chosen anew from a damaged file', async () => {
    const folder = temporaryFolder()
    const value = fc.oneof(fc.jsonValue(), fc.constantFrom(-1, 0.5, 70_000, '4001'))
    const nearlyRight = value.map((port) =>
      JSON.stringify({ version: 1, ports: { '127.0.0.1': port } }),
    )
    for (const text of fc.sample(fc.oneof(fc.string(), fc.json(), nearlyRight), {
      seed: 1,
      numRuns: 30,
    })) {
      writeFileSync(join(folder, 'ports.json'), text)
      expect((await choose(folder)).port).toBeGreaterThan(0)
    }
  })
})

import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { installedApp, packFreshClone, runTypeScript } from './support/install.js'
import { ROOT, typeErrors } from './support/project.js'
import { startRedis } from './support/redis.js'

/** Every program in the manual of release 0.1, as it was printed there. */
const PROGRAMS = join(ROOT, 'test/fixtures/programs-0.1')
const programText = (name) => readFileSync(join(PROGRAMS, `${name}.ts`), 'utf8')
const HELIA = ['helia', '@helia/bitswap', '@helia/libp2p', 'blockstore-fs']

/** What the programs `declare` as the reader's own. */
const SURROUNDINGS = `
  ${programText('libp2p-1')}
  const { CID } = await import('multiformats/cid')
  const { sha256 } = await import('multiformats/hashes/sha2')
  const { tcp } = await import('@libp2p/tcp')
  const { noise } = await import('@libp2p/noise')
  const { yamux } = await import('@libp2p/yamux')
  const { MemoryDatastore } = await import('datastore-core/memory')
  Object.assign(globalThis, {
    library: await import('softstate'),
    testnets: await import('softstate/testnet'),
    cid: CID.createV1(0x55, await sha256.digest(Uint8Array.of(1))),
    many: [CID.createV1(0x55, await sha256.digest(Uint8Array.of(2)))],
    datastore: new MemoryDatastore(),
    options: {
      addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
      transports: [tcp()], connectionEncrypters: [noise()], streamMuxers: [yamux()],
    },
  })`

/** A server of the default protocol, which the programs speak, and options that lead to it. */
const WITH_SERVER = `
  const { kadDHT } = await import('@libp2p/kad-dht')
  const { createLibp2p } = await import('libp2p')
  const { identify } = await import('@libp2p/identify')
  const { ping } = await import('@libp2p/ping')
  // That protocol ignores peers with only private addresses, so each claims one that is never dialled.
  options.addresses.appendAnnounce = ['/dns4/softstate.example/tcp/4001']
  options.connectionGater = { denyDialMultiaddr: (to) => !\`\${to}\`.startsWith('/ip4/127.') }
  const services = { dht: kadDHT({ clientMode: false }), identify: identify(), ping: ping() }
  const server = await createLibp2p({ ...options, services })
  options.peerDiscovery = [({ connectionManager }) => Object.assign(new EventTarget(), {
    start() {}, stop() {},
    afterStart: () => connectionManager.openConnection(server.getMultiaddrs()),
  })]
  globalThis.stored = async (key) => (await server.services.dht.providers.getProviders(key)).length`

const CASES = {
  'readme-1': { prints: 'new\n' },
  'readme-2': { before: WITH_SERVER, after: 'console.log(await stored(cid))', prints: '1\n' },
  'deduplicator-1': {
    before: 'globalThis.handle = console.log',
    after: "onMessage('a', 'first'); onMessage('a', 'again')",
    prints: 'first\n',
  },
  'deduplicator-2': {
    before: '(globalThis.before = new library.Deduplicator()).markSeen(Uint8Array.of(7))',
    after: 'console.log(after.isDuplicate(Uint8Array.of(7)))',
    prints: 'true\n',
  },
  'gossipsub-1': {
    before: `
      const { gossipsub } = await import('@libp2p/gossipsub')
      const services = { pubsub: gossipsub({ allowPublishToZeroTopicPeers: true }) }
      globalThis.node = await (await testnets.createTestnet({ size: 0 })).createNode({ services })
      globalThis.ship = async () => console.log('shipped its own order')`,
    after: 'console.log(node.services.pubsub.getTopics().length)',
    prints: '0\n',
  },
  'inbox-1': {
    before: `
      const acknowledge = () => console.log('acknowledged')
      globalThis.messages = ['first', 'again'].map((body) => ({ id: 'm1', body, acknowledge }))
      globalThis.save = async (body) => console.log(body)`,
    prints: 'first\nacknowledged\nacknowledged\n',
  },
  'inbox-2': {
    before: `
      globalThis.inbox = await library.Inbox.open()
      await inbox.receive('a', () => {})
      globalThis.rows = [{ id: 'a' }, { id: 'b' }]
      globalThis.insert = async (rows) => console.log(rows)`,
    prints: "[ { id: 'b' } ]\n[ 'duplicate', 'handled' ]\n",
  },
  'inbox-3': { prints: 'new\nhandled\n' },
  'libp2p-1': { after: 'console.log(typeof Promise.withResolvers)', prints: 'function\n' },
  'libp2p-2': {
    before: WITH_SERVER,
    after: 'console.log(await stored(many[0]), node.services.dht.sweep.status().held)',
    prints: '1 1\n',
  },
  'libp2p-3': {
    before: `
      const { sweepingDHT } = await import('softstate/libp2p')
      const testnet = await testnets.createTestnet({ size: 0 })
      const node = await testnet.createNode({ services: { dht: sweepingDHT(testnet.dhtInit) } })
      globalThis.dht = node.services.dht
      console.error = console.log`,
    after: `dht.sweep.dispatchEvent(new CustomEvent('fault', { detail: { source: 'a', error: 'b' } }))`,
    prints: 'a b\n',
  },
  'libp2p-4': {
    node: process.env.NODE_24_BIN ?? 'the variable NODE_24_BIN is not set',
    before: `${WITH_SERVER}
      const { FsBlockstore } = await import('blockstore-fs')
      await new FsBlockstore('blocks').put(cid, Uint8Array.of(1))
      Object.assign(globalThis, { libp2pOptions: options, root: cid })`,
    after: `
      while (!(await stored(root))) await new Promise((resolve) => setTimeout(resolve, 20))
      console.log(helia.libp2p.services.dht.sweep.status().held)`,
    prints: '1\n',
  },
  'libp2p-5': {
    before: `
      globalThis.node = await (await testnets.createTestnet({ size: 1 })).createNode()
      globalThis.holdings = { cached: () => [cid.multihash.bytes], coverage: () => Uint8Array.of(1) }`,
    after: 'console.log(typeof republisher.status().held)',
    prints: 'number\n',
  },
  'libp2p-6': { prints: expect.stringMatching(/^(12D3Koo\w+\n)+$/) },
  'republishing-1': {
    before: `
      globalThis.newHash = Uint8Array.of(9)
      globalThis.blocks = { async *hashes() {}, has: async () => true }
      globalThis.network = {
        receivers: async () => ['peer'],
        send: async (peer, records) => records.map(({ hash }) => !console.log(peer, \`\${hash}\`)),
      }`,
    prints: 'peer 9\n',
  },
  'republishing-2': {
    before: 'Object.assign(globalThis, { held: [Uint8Array.of(1)], send() {} })',
    after: 'console.log(scheduler.size)',
    prints: '1\n',
  },
}

const scratch = mkdtempSync(join(tmpdir(), 'softstate-released-'))
let app: string

beforeAll(async () => {
  const versionOf = (name) =>
    JSON.parse(readFileSync(join(ROOT, 'interop/node_modules', name, 'package.json'), 'utf8'))
      .version
  const helia = HELIA.map((name) => `${name}@${versionOf(name)}`)
  app = await installedApp(scratch, await packFreshClone(scratch), ...helia)
})
afterAll(() => rmSync(scratch, { recursive: true }))

test('the programs of release 0.1 type-check against the tarball', async () => {
  expect(
    Object.keys(CASES)
      .map((name) => `${name}.ts`)
      .sort(),
  ).toEqual(readdirSync(PROGRAMS))
  const folder = join(app, 'types')
  cpSync(PROGRAMS, folder, { recursive: true })
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }')
  expect(await typeErrors(folder, { skipLibCheck: true })).toEqual([])
})

test.each(Object.entries(CASES))('%s runs', async (name, { before = '', after = '', ...rest }) => {
  const folder = mkdtempSync(join(app, `${name}-`))
  writeFileSync(join(folder, 'surroundings.mjs'), `${SURROUNDINGS};\n{ ${before} }`)
  let program = programText(name)
  if (program.includes('redis://')) {
    const redis = await startRedis()
    onTestFinished(() => redis.stop())
    program = program.replace('redis://localhost:6379', redis.url)
  }
  const source = `import './surroundings.mjs'\n${program};\n${after}\nprocess.exit()`
  expect(await runTypeScript(folder, source, rest.node)).toEqual(rest.prints)
})

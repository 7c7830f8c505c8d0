import { once } from 'node:events'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { kadDHT } from '@libp2p/kad-dht'
import { prometheusMetrics } from '@libp2p/prometheus-metrics'
import { multiaddr } from '@multiformats/multiaddr'
import { MemoryDatastore } from 'datastore-core/memory'
import { LevelDatastore } from 'datastore-level'
import { Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import { identity } from 'multiformats/hashes/identity'
import { Registry } from 'prom-client'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { portOf } from '../../src/net/addresses.js'
import { datastoreProgress, sweepingDHT } from '../../src/net/index.js'
import { holdPort } from '../cli/share-support.js'
import { cidOf, cidsOf, finds } from '../support/cids.js'
import { contentsOf, datastoreFrom, listed } from '../support/datastores.js'
import {
  countMessages,
  countStored,
  eventually,
  forever,
  intercept,
  settled,
  startSweeper,
  startTestnet,
  stores,
  withHashCode,
} from '../support/dht.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const cid = cidOf('content')

/** What a node keeps from one run to the next. Records name the address, and nobody dials it. */
async function lasting(testnet) {
  const datastore = new LevelDatastore(temporaryFolder())
  onTestFinished(() => testnet.stop().then(() => datastore.close()))
  return {
    privateKey: await generateKeyPair('Ed25519'),
    datastore,
    addresses: { announce: ['/ip4/127.0.0.1/tcp/1'] },
  }
}

test('audits notice that every server lost its records, and repair them', async () => {
  const testnet = await startTestnet(3)
  const registry = new Registry()
  const metrics = prometheusMetrics({ registry, collectDefaultMetrics: false })
  const node = await startSweeper(testnet, { sweep: { auditIntervalMs: 200 } }, { metrics })
  const { sweep } = node.services.dht
  const cids = cidsOf('wiped', 100)
  await node.services.dht.provideMany(cids)
  await eventually(() => sweep.status().audit.verdict).toBe('found')
  await settled(node)

  // An audit that the loss falls into would find the records at some servers.
  await once(sweep, 'audited')
  const atRepair = once(sweep, 'repair').then(([{ detail }]) => ({ ...detail, ...sweep.status() }))
  for (const { components } of testnet.servers) {
    for (const key of Object.keys(await contentsOf(components.datastore, '/dht/provider')))
      await components.datastore.delete(new Key(key))
  }
  expect(await atRepair).toMatchObject({ scope: 'all', findable: false, audit: { found: 0 } })
  await eventually(() => sweep.status()).toMatchObject({ findable: true, inFlight: 0 })
  for (const server of testnet.servers) expect(await countStored(server, cids, node)).toBe(100)
  const text = await registry.metrics()
  expect(text).toContain('libp2p_kad_dht_sweep_repairs_total{scope="all"} 1')
  expect(text).toMatch(/sweep_audit{figure="found"} [1-9]/)
})

describe('provide', () => {
  test('makes a CID findable, and concurrent calls share lookups and streams', async () => {
    const testnet = await startTestnet(3)
    const [node, seeker] = await Promise.all([startSweeper(testnet), testnet.createNode()])
    const counts = countMessages(testnet.servers)
    const cids = cidsOf('shared', 200)
    await Promise.all(cids.map((each) => node.contentRouting.provide(each)))
    await settled(node)

    expect(counts.ADD_PROVIDER).toBe(600)
    expect(counts.FIND_NODE + counts.GET_PROVIDERS).toBeLessThan(60)
    expect(await finds(seeker, cids[199], node)).toBe(true)
    expect(await contentsOf(node.components.datastore, '/dht/provider')).toEqual({})
  })

  test('rejects on a timeout or an abort, and the CID goes out when a peer appears', async () => {
    const testnet = await startTestnet(0)
    const node = await startSweeper(testnet, { sweep: { provideTimeoutMs: 50 } })
    const { contentRouting, services } = node
    const cids = cidsOf('waiting', 3)
    const timeout = { name: 'TimeoutError' }
    await expect(contentRouting.provide(cids[0])).rejects.toMatchObject(timeout)
    const soon = () => ({ signal: AbortSignal.timeout(20) })
    await expect(contentRouting.provide(cids[1], soon())).rejects.toMatchObject(timeout)
    await expect(services.dht.provideMany([cids[2]], soon())).rejects.toMatchObject(timeout)
    expect(services.dht.sweep.status()).toMatchObject({ held: 3, announced: 0, findable: false })

    const server = await testnet.addServer()
    await testnet.join(node)
    await eventually(() => countStored(server, cids, node)).toBe(3)
  })

  test('rejects on an abort during a slow write, and the CID goes out after it', async () => {
    const testnet = await startTestnet(1)
    const datastore = new MemoryDatastore()
    const node = await startSweeper(testnet, {}, { datastore })
    await settled(node)
    const [batch, disk, caller] = [
      datastore.batch(),
      Promise.withResolvers(),
      new AbortController(),
    ]
    vi.spyOn(datastore, 'batch').mockReturnValueOnce({
      ...batch,
      commit: () => disk.promise.then(batch.commit),
    })
    const provided = node.contentRouting.provide(cid, { signal: caller.signal })
    caller.abort()
    await expect(provided).rejects.toMatchObject({ name: 'AbortError' })
    disk.resolve()
    await eventually(() => stores(testnet.servers[0], cid, node)).toBe(true)
  })

  test('is repeated each cycle until it is cancelled', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet, { sweep: { intervalMs: 150 } })
    const sent = []
    intercept(testnet.servers[0], (message, honestly) => {
      if (message.type === 'ADD_PROVIDER') sent.push(message.key)
      return honestly()
    })
    const times = ({ multihash }) =>
      sent.filter((key) => !Buffer.compare(key, multihash.bytes)).length
    const kept = cidOf('kept')
    await node.services.dht.provideMany([cid, kept])
    await eventually(() => times(cid)).toBeGreaterThan(2)

    await node.contentRouting.cancelReprovide(cid)
    const keptThen = times(kept)
    await eventually(() => times(kept)).toBeGreaterThan(keptThen + 1)
    const lastCount = times(cid)
    await eventually(() => times(kept)).toBeGreaterThan(keptThen + 3)
    expect(times(cid)).toBe(lastCount)
  })

  test('and cancel, made in one turn, take effect in their order', async () => {
    const node = await startSweeper(await startTestnet(1))
    const { contentRouting, services } = node
    const other = cidOf('other')
    await Promise.allSettled([
      services.dht.provideMany([cid]).then(() => contentRouting.cancelReprovide(cid)),
      contentRouting.cancelReprovide(other),
      contentRouting.provide(other),
    ])
    const third = cidOf('third')
    const provided = contentRouting.provide(third)
    await contentRouting.cancelReprovide(third)
    await expect(provided).rejects.toMatchObject({ name: 'NotHeldError' })
    expect(services.dht.sweep.inspect(other)).toMatchObject({ announced: true })
    await settled(node)
    expect(services.dht.sweep.status().held).toBe(1)
  })

  test('of a key that every server refuses holds up no other', async () => {
    const testnet = await startTestnet(2)
    const node = await startSweeper(testnet)
    const refused = node.contentRouting.provide(withHashCode(0x1e, cid)).catch((error) => error)
    await node.services.dht.provideMany(cidsOf('fine', 20))
    await eventually(() => node.services.dht.sweep.status().failing).toBe(1)
    await node.stop()
    expect(await refused).toMatchObject({ name: 'NotStartedError' })
    await expect(node.contentRouting.provide(cid)).rejects.toMatchObject({
      name: 'NotStartedError',
    })
  })

  test('refuses what is no CID, or too long for any server, and keeps what came before', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet)
    const long = CID.createV1(0x55, identity.digest(new Uint8Array(100)))
    const invalid = { name: 'InvalidParametersError' }
    await expect(node.contentRouting.provide(`${cid}`)).rejects.toMatchObject(invalid)
    await expect(node.services.dht.provideMany([cid, long])).rejects.toMatchObject(invalid)
    await eventually(() => stores(testnet.servers[0], cid, node)).toBe(true)
  })
})

describe('provideMany', () => {
  /** Yields one CID, and a second only after `resume`. */
  function pausingSource() {
    const [paused, resumed, closed] = [1, 2, 3].map(() => Promise.withResolvers())
    async function* list() {
      try {
        yield cid
        paused.resolve()
        await resumed.promise
        yield cidOf('late')
      } finally {
        closed.resolve()
      }
    }
    const resume = () => {
      resumed.resolve()
      return closed.promise
    }
    return { cids: list(), paused: paused.promise, resume }
  }

  test('rejects on an abort while its source is quiet, and sends what it has read', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet)
    await settled(node)
    const [source, caller] = [pausingSource(), new AbortController()]
    const provided = node.services.dht.provideMany(source.cids, { signal: caller.signal })
    await source.paused
    caller.abort()
    await expect(provided).rejects.toMatchObject({ name: 'AbortError' })
    await eventually(() => stores(testnet.servers[0], cid, node)).toBe(true)
  })

  test('rejects when the node stops, and stores nothing more', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet)
    const source = pausingSource()
    const outcome = node.services.dht.provideMany(source.cids).catch((error) => error)
    await source.paused
    await node.stop()
    expect(await outcome).toMatchObject({ name: 'NotStartedError' })
    await source.resume()

    await node.start()
    await testnet.join(node)
    await settled(node)
    expect(node.services.dht.sweep.status().held).toBe(1)
  })

  /** A node whose commits each take a turn of the event loop, as on a disk, and can fail. */
  async function startOnSlowDisk(beforeCommit) {
    const datastore = new MemoryDatastore()
    const node = await startSweeper(await startTestnet(0), {}, { datastore })
    await settled(node)
    const batch = datastore.batch.bind(datastore)
    vi.spyOn(datastore, 'batch').mockImplementation(() => {
      const real = batch()
      return { ...real, commit: () => nextTurn().then(beforeCommit).then(real.commit) }
    })
    return node
  }

  test('stores a long list in a few large writes', async () => {
    const commit = vi.fn()
    const node = await startOnSlowDisk(commit)
    node.services.dht.provideMany(cidsOf('listed', 2_500)).catch(() => {})
    await eventually(() => node.services.dht.sweep.status().held).toBe(2_500)
    expect(commit.mock.calls.length).toBeLessThan(10)
  })

  test.each([1, 2, 3, 4, 5, 6])('rejects if write %i alone fails', async (failing) => {
    let commits = 0
    const node = await startOnSlowDisk(() => {
      if (++commits === failing) throw new Error('disk full')
    })
    const provided = node.services.dht.provideMany(cidsOf('listed', 2_500))
    await expect(provided).rejects.toThrow('disk full')
  })

  test('does not undo a later cancel of a CID that it had yet to read', async () => {
    const node = await startSweeper(await startTestnet(1))
    const { dht } = node.services
    await Promise.all([dht.provideMany([cidOf('kept'), cid]), dht.cancelReprovide(cid)])
    expect(dht.sweep.inspect(cid)).toBeUndefined()
    expect(dht.sweep.status().held).toBe(1)
  })
})

describe('untrusted receivers', () => {
  test('one that hangs holds up no other, and the next closest takes its place', async () => {
    const testnet = await startTestnet(3)
    const node = await startSweeper(testnet, { sweep: { replicas: 2, replyTimeoutMs: 5_000 } })
    const [hung, ...others] = testnet.servers
    intercept(hung, (message, honestly) => (message.type === 'FIND_NODE' ? honestly() : forever()))
    const faults = []
    node.services.dht.sweep.addEventListener('sent', ({ detail }) => {
      if (detail.error) faults.push(detail.receiver)
    })
    const cids = cidsOf('around', 40)
    await node.services.dht.provideMany(cids)
    expect(faults).toEqual([])

    await settled(node)
    expect(faults).toEqual([`${hung.peerId}`])
    for (const server of others) expect(await countStored(server, cids, node)).toBe(40)
  })
})

describe('across restarts', () => {
  test('a new node on the datastore resumes, and sends only what was not accepted', async () => {
    const testnet = await startTestnet(2)
    const state = await lasting(testnet)
    const first = await startSweeper(testnet, {}, state)
    await first.services.dht.provideMany(cidsOf('old', 30))
    await first.contentRouting.cancelReprovide(cidOf('old 0'))
    await settled(first)
    const { sweepPosition } = first.services.dht.sweep.status()
    await first.stop()

    const counts = countMessages(testnet.servers)
    const second = await startSweeper(testnet, {}, state)
    await second.contentRouting.provide(cid)
    await settled(second)
    const status = second.services.dht.sweep.status()
    expect(status).toMatchObject({ held: 30, announced: 30, findable: true })
    expect(status.sweepPosition).toBeCloseTo(sweepPosition, 2)
    // The look-ahead may bring a neighbour along.
    expect(counts.ADD_PROVIDER).toBeLessThan(12)
  })

  test('with all progress saved, no figure says that the records have no replicas', async () => {
    const testnet = await startTestnet(2)
    const state = await lasting(testnet)
    const first = await startSweeper(testnet, {}, state)
    await first.services.dht.provideMany(cidsOf('saved', 5))
    await settled(first)
    await first.stop()

    const registry = new Registry()
    const metrics = prometheusMetrics({ registry, collectDefaultMetrics: false })
    const node = await startSweeper(testnet, {}, { ...state, metrics })
    await settled(node)
    const status = node.services.dht.sweep.status()
    expect(status).toMatchObject({ announced: 5, findable: true, medianReplicas: undefined })
    expect(status.replicas[0]).toBe(0)
    expect(await registry.metrics()).toContain('sweep_health{check="findable"} 1')
    expect(await registry.metrics()).not.toContain('sweep_replicas{')

    await node.contentRouting.provide(cid)
    await settled(node)
    expect(await registry.metrics()).toContain('sweep_replicas{statistic="median"} 2')
  })

  test('a provideMany in the first moment sends nothing that was already accepted', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet, {}, await lasting(testnet))
    const cids = cidsOf('accepted', 30)
    await node.services.dht.provideMany(cids)
    await settled(node)
    await node.stop()

    await node.start()
    await node.services.dht.provideMany(cids, { signal: AbortSignal.timeout(20_000) })
    expect(node.services.dht.sweep.status()).toMatchObject({ announced: 30, recordsAccepted: 0 })
  })

  test('progress under the scope that version 0.1 wrote still counts', async () => {
    const testnet = await startTestnet(1)
    const datastore = await datastoreFrom('test/fixtures/provided-keys-v1/datastore.json')
    const addresses = { announce: ['/ip4/127.0.0.1/tcp/1'] }
    const node = await startSweeper(testnet, {}, { datastore, addresses, start: false })
    const scope = `["/ipfs/lan/kad/1.0.0","","${node.peerId}",["/ip4/127.0.0.1/tcp/1"]]`
    await datastoreProgress(datastore, { scope, prefix: '/softstate/dht/progress' }).save({
      cursor: { position: 0, atMs: Date.now() },
      accepted: [cidOf('provided').multihash.bytes],
      forgotten: [],
    })
    // It joins no server: none has this record, so an audit would rightly have it sent.
    await node.start()
    await settled(node)
    expect(node.services.dht.sweep.status()).toMatchObject({ announced: 1, recordsAccepted: 0 })
  })

  test.each([
    ['one CID', cid],
    ['every CID', undefined],
  ])('a refresh of %s just after the start is not lost', async (_, which) => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet, {}, await lasting(testnet))
    await node.contentRouting.provide(cid)
    await settled(node)
    await node.stop()

    const counts = countMessages(testnet.servers)
    await node.start()
    node.services.dht.sweep.refresh(which)
    await testnet.join(node)
    await eventually(() => counts.ADD_PROVIDER).toBe(1)
  })

  test('the same node can stop and start, and at a new port it announces anew', async () => {
    const testnet = await startTestnet(1)
    const node = await startSweeper(testnet)
    await node.services.dht.provideMany(cidsOf('again', 10))
    const port = portOf(node.getMultiaddrs()[0])
    await node.stop()
    // The system could hand out the same port again, unless this test or another has it.
    await holdPort(port).catch(() => {})
    expect(() => node.services.dht.sweep.status()).toThrow('not started')

    const counts = countMessages(testnet.servers)
    await node.start()
    await testnet.join(node)
    await node.contentRouting.provide(cid)
    await eventually(() => counts.ADD_PROVIDER).toBe(11)
  })

  test("the stock DHT's CIDs are taken over, and other peers' records left", async () => {
    const testnet = await startTestnet(1)
    const state = await lasting(testnet)
    const stock = await testnet.createNode({ ...state, services: { dht: kadDHT(testnet.dhtInit) } })
    const cids = cidsOf('stock', 3)
    for (const each of cids) await stock.contentRouting.provide(each)
    await stock.services.dht.providers.addProvider(cid, testnet.servers[0].peerId)
    await stock.stop()

    const server = await testnet.addServer()
    const node = await startSweeper(testnet, {}, { ...state, start: false })
    await node.contentRouting.cancelReprovide(cids[0])
    await node.start()
    await testnet.join(node)
    await eventually(() => countStored(server, cids, node)).toBe(2)
    expect(node.services.dht.sweep.status().held).toBe(2)
    expect(Object.keys(await contentsOf(state.datastore, '/dht/provider'))).toEqual([
      expect.stringContaining(`${testnet.servers[0].peerId}`),
    ])
  })

  test('a cancel whose delete is slow is not undone by the migration', async () => {
    const testnet = await startTestnet(1)
    const state = await lasting(testnet)
    const stock = await testnet.createNode(state)
    await stock.contentRouting.provide(cid)
    await stock.stop()

    const node = await startSweeper(testnet, {}, { ...state, start: false })
    const seeded = once(node.services.dht.sweep, 'seeded')
    const remove = state.datastore.delete.bind(state.datastore)
    vi.spyOn(state.datastore, 'delete').mockImplementationOnce((key) =>
      seeded.then(() => remove(key)),
    )
    await Promise.all([node.contentRouting.cancelReprovide(cid), node.start()])
    expect(node.services.dht.sweep.status().held).toBe(0)
  })

  test('a migration that cannot write its copies deletes nothing', async () => {
    const testnet = await startTestnet(1)
    const state = await lasting(testnet)
    const stock = await testnet.createNode(state)
    await stock.contentRouting.provide(cid)
    await stock.stop()

    const full = { put() {}, delete() {}, commit: () => Promise.reject(new Error('disk full')) }
    const batch = state.datastore.batch.bind(state.datastore)
    vi.spyOn(state.datastore, 'batch').mockImplementation(() => {
      const real = batch()
      return { ...real, put: () => Object.assign(real, full), commit: () => real.commit() }
    })
    const node = await startSweeper(testnet, {}, { ...state, start: false })
    const faults = []
    node.services.dht.sweep.addEventListener('fault', ({ detail }) => faults.push(detail))
    await node.start()
    await eventually(() => faults[0]).toMatchObject({ error: { message: 'disk full' } })
    expect(await stores(node, cid, node)).toBe(true)
    await expect(node.contentRouting.provide(cidOf('new'))).rejects.toThrow('disk full')
  })

  test('the version 1 fixture opens', async () => {
    const datastore = await datastoreFrom('test/fixtures/provided-keys-v1/datastore.json')
    const node = await startSweeper(await startTestnet(1), {}, { datastore })
    await settled(node)
    expect(node.services.dht.sweep.status().held).toBe(1)
    expect(node.services.dht.sweep.inspect(cidOf('provided'))).toBeDefined()
  })

  test('keys in a newer format stop the start, and stay as they are', async () => {
    const datastore = new MemoryDatastore()
    await datastore.put(new Key('/softstate/dht/head'), new TextEncoder().encode('{"version":2}'))
    const started = startSweeper(await startTestnet(0), {}, { datastore })
    await expect(started).rejects.toMatchObject({ name: 'StoreVersionError' })
    expect(await contentsOf(datastore, '/softstate')).toEqual({
      '/softstate/dht/head': '{"version":2}',
    })
  })
})

test('when the addresses change, the records are sent again with the new ones', async () => {
  const testnet = await startTestnet(1)
  const node = await startSweeper(testnet, { sweep: { addressSettleMs: 0 } })
  await node.contentRouting.provide(cid)
  const carried = []
  intercept(testnet.servers[0], (message, honestly) => {
    for (const bytes of message.providers[0]?.multiaddrs ?? []) carried.push(`${multiaddr(bytes)}`)
    return honestly()
  })
  await node.components.transportManager.listen([multiaddr('/ip4/127.0.0.1/tcp/0')])
  await eventually(() => new Set(carried).size).toBe(2)
})

test.each([
  ['settles', 0],
  ['has yet to settle', 60_000],
])('no progress is saved under a lost address when the change %s', async (_, addressSettleMs) => {
  const datastore = new MemoryDatastore()
  const node = await startSweeper(
    await startTestnet(1),
    { sweep: { addressSettleMs } },
    { datastore },
  )
  const { addressManager, events } = node.components
  await node.contentRouting.provide(cid)
  const [lost] = node.getMultiaddrs().map((address) => `${address.decapsulateCode(421)}`)

  const put = vi.spyOn(datastore, 'put')
  const changed = once(node.services.dht.sweep, 'addresses')
  vi.spyOn(addressManager, 'getAddresses').mockReturnValue([multiaddr('/ip4/127.0.0.1/tcp/1')])
  events.safeDispatchEvent('transport:close')
  if (addressSettleMs === 0) await changed
  await node.contentRouting.provide(cidOf('later'))
  await node.stop()

  const scopes = put.mock.calls
    .filter(([key]) => `${key}`.endsWith('progress/head'))
    .map(([, value]) => JSON.parse(Buffer.from(value)).scope)
  expect(scopes.filter((scope) => scope.includes(lost))).toEqual([])
  expect(scopes.length > 0).toBe(addressSettleMs === 0)
})

test('when its last server is gone the node says so, and sends again to the next', async () => {
  const testnet = await startTestnet(1)
  const node = await startSweeper(testnet)
  const { sweep } = node.services.dht
  await node.contentRouting.provide(cid)
  await settled(node)
  expect(sweep.status().findable).toBe(true)

  await Promise.all([once(sweep, 'offline'), testnet.servers[0].stop()])
  expect(sweep.status()).toMatchObject({ findable: false, offline: true })

  const server = await testnet.addServer()
  await testnet.join(node)
  await eventually(() => stores(server, cid, node)).toBe(true)
  await eventually(() => sweep.status()).toMatchObject({ findable: true, offline: false })
})

test('a provide waits through a time without addresses', async () => {
  const testnet = await startTestnet(1)
  const node = await startSweeper(testnet, { sweep: { addressSettleMs: 0 } }, { addresses: {} })
  const provided = node.contentRouting.provide(cid)
  await eventually(() => node.services.dht.sweep.status().offline).toBe(true)
  await node.components.transportManager.listen([multiaddr('/ip4/127.0.0.1/tcp/0')])
  await provided
  expect(await stores(testnet.servers[0], cid, node)).toBe(true)
})

test('as a server it answers for its own keys, and is a DHT like any other', async () => {
  const testnet = await startTestnet(0)
  const dht = sweepingDHT({ ...testnet.dhtInit, clientMode: false, sweep: { provideTimeoutMs: 1 } })
  const node = await testnet.addServer({ services: { dht } })
  const client = await testnet.createNode()
  await expect(node.contentRouting.provide(cid)).rejects.toThrow('stays queued')
  // libp2p takes a second to enter its own addresses in the peer store.
  await eventually(() => finds(client, cid, node)).toBe(true)
  await node.contentRouting.cancelReprovide(cid)
  expect(await finds(client, cid, node)).toBe(false)

  await client.contentRouting.provide(cid)
  await eventually(() => stores(node, cid, client)).toBe(true)
  const closest = await listed(client.peerRouting.getClosestPeers(cid.multihash.bytes))
  expect(closest.map(({ id }) => `${id}`)).toEqual([`${node.peerId}`])
})

test("it reports to the node's metrics", async () => {
  const registry = new Registry()
  const metrics = prometheusMetrics({ registry, collectDefaultMetrics: false })
  const node = await startSweeper(await startTestnet(2), {}, { metrics })
  await node.contentRouting.provide(cid)
  await settled(node)
  const text = await registry.metrics()
  expect(text).toContain('libp2p_kad_dht_sweep_records_total{result="accepted"} 2')
  expect(text).toContain('libp2p_kad_dht_sweep_keys{state="announced"} 1')
  expect(text).toContain('libp2p_kad_dht_sweep_health{check="findable"} 1')
})

test('bad settings are refused', async () => {
  const testnet = await startTestnet(0)
  expect(() => sweepingDHT({ blockstore: {} })).toThrow('announcingBlockstore')
  await expect(startSweeper(testnet, { sweep: { interval: 1 } })).rejects.toThrow('Unknown setting')
  const tooSlow = { sweep: { intervalMs: 72 * 3_600_000 } }
  await expect(startSweeper(testnet, tooSlow)).rejects.toThrow('would lapse')
})

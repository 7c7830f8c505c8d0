import { multiaddr } from '@multiformats/multiaddr'
import fc from 'fast-check'
import { createIPNSRecord, marshalIPNSRecord } from 'ipns'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Value } from '../../src/net/dht/generated/dht.js'
import { NameKeeper } from '../../src/net/names/keeper.js'
import { serveOwnName } from '../../src/net/names/owner.js'
import { readNameRecord } from '../../src/net/names/record.js'
import { resolveName } from '../../src/net/names/resolve.js'
import { NameServers } from '../../src/net/names/servers.js'
import { nameWatcher } from '../../src/net/names/watch.js'
import { cidOf } from '../support/cids.js'
import { eventually, intercept, startTestnet } from '../support/dht.js'
import { newOwner, startClient, testSignal } from '../support/shares.js'

async function setUp(size) {
  const testnet = await startTestnet(size)
  const [node, owner, signal] = [
    await startClient(testnet.addresses),
    await newOwner(),
    testSignal(),
  ]
  const servers = new NameServers(node.services.dht, owner.name)
  return {
    ...owner,
    testnet,
    node,
    signal,
    put: (at, record) => servers.put(testnet.servers[at].peerId, record, signal),
    held: async () => (await servers.ask(signal)).map(({ record }) => record?.sequence),
    resolve: () => resolveName(node, owner, { signal }),
  }
}

test('the newest valid record wins over old, forged and expired ones', async () => {
  const { testnet, sign, put, resolve } = await setUp(4)
  await expect(resolve()).rejects.toThrow(/No record of \/ipns\/k51\w+ was found at 4 DHT servers/)
  await put(0, await sign(1, 'old'))
  await put(1, await sign(2, 'new'))
  vi.setSystemTime(Date.now() - 7_200_000)
  const expired = await sign(9, 'expired').finally(() => vi.useRealTimers())
  const forged = await (await newOwner()).sign(9, 'forged')
  for (const [at, { bytes: value }] of [expired, forged].entries()) {
    intercept(testnet.servers[2 + at], async ({ type, key }, honestly) => ({
      ...(await honestly()),
      record: type === 'GET_VALUE' ? Value.encode({ key, value }) : undefined,
    }))
  }
  const { root, sequence, ttlMs } = await resolve()
  expect([`${root}`, sequence, ttlMs]).toEqual([`${cidOf('new')}`, 2n, 60_000])
})

test('a record may point inside a root, but not to another name', async () => {
  const { key, name } = await newOwner()
  const read = async (value) =>
    readNameRecord(name, marshalIPNSRecord(await createIPNSRecord(key, value, 0, 60_000)))
  expect((await read(`/ipfs/${cidOf('a')}/b/c`)).path).toEqual(['b', 'c'])
  await expect(read(`/ipns/${name}`)).rejects.toThrow('and not to a CID')
  await expect(read(`/ipfs/${cidOf('a')}/..`)).rejects.toThrow('and not to a CID')
})

test('a damaged record is refused, or says what was signed', async () => {
  const { name, sign } = await newOwner()
  const { bytes, ...signed } = await sign(7, 'a')
  const property = fc.asyncProperty(fc.nat(bytes.length - 1), fc.nat(255), async (at, byte) => {
    const damaged = Uint8Array.from(bytes).fill(byte, at, at + 1)
    expect(await readNameRecord(name, damaged).catch(() => signed)).toMatchObject(signed)
  })
  await fc.assert(property, { seed: 1, numRuns: 300 })
})

test('a keeper fills the servers, refills one that comes back empty, and never undoes a newer record', async () => {
  const { testnet, node, signal, sign, put, held } = await setUp(2)
  const onNewer = vi.fn()
  const keeper = new NameKeeper(node, { signal, onNewer })
  keeper.keep(await sign(2, 'b'))
  keeper.keep(await sign(1, 'a'))
  await eventually(() => keeper.status().servers).toBe(2)
  expect(await held()).toEqual([2n, 2n])

  const { datastore } = testnet.servers[0].components
  for await (const key of datastore.queryKeys({ prefix: '/dht/record' }))
    await datastore.delete(key)
  expect(await held()).toContain(undefined)
  await node.hangUp(testnet.servers[0].peerId)
  await eventually(held).toEqual([2n, 2n])

  await put(1, await sign(5, 'e'))
  keeper.keep(await sign(3, 'c'))
  await eventually(() => onNewer.mock.lastCall?.[0].sequence).toBe(5n)
  expect((await held()).sort()).toEqual([2n, 5n])
})

test('a keeper sends the record again every four hours, and not once it has expired', async () => {
  const { testnet, node, signal, sign } = await setUp(1)
  let puts = 0
  intercept(testnet.servers[0], ({ type }, honestly) => {
    if (type === 'PUT_VALUE') puts++
    return honestly()
  })
  let checks = 0
  const keeper = new NameKeeper(node, { signal, onChecked: () => checks++ })
  keeper.keep(await sign(1, 'a', 6 * 3_600_000))
  await eventually(() => checks).toBe(1)
  onTestFinished(() => vi.useRealTimers())
  // A new connection brings a check about, as the timer does each quarter of an hour.
  async function checkAfter(hours) {
    const before = checks
    vi.setSystemTime(Date.now() + hours * 3_600_000)
    await node.hangUp(testnet.servers[0].peerId)
    await eventually(() => checks).toBeGreaterThan(before)
    return puts
  }
  expect([await checkAfter(3), await checkAfter(2)]).toEqual([1, 2])
  vi.setSystemTime(Date.now() + 2 * 3_600_000)
  expect(keeper.status().servers).toBe(0)
})

test('an owner is asked again with no DHT, and its leaving is one problem', async () => {
  const listen = [multiaddr('/ip4/127.0.0.1/tcp/0')]
  const { key: privateKey, name, sign } = await newOwner()
  const [owner, reader] = [await startClient([], { privateKey, listen }), await startClient()]
  const publish = await serveOwnName(owner)
  publish(await sign(1, 'a'))
  const [onRecord, onProblem] = [vi.fn(), vi.fn()]
  const target = { name, address: owner.getMultiaddrs()[0] }
  const options = { signal: testSignal(), repeatMs: 50, onRecord, onProblem }
  void nameWatcher(reader, target, options).run()
  await eventually(() => onRecord.mock.calls.length).toBeGreaterThan(6)
  const news = onRecord.mock.calls.filter(([, isNews]) => isNews)
  expect([news.length, onProblem.mock.calls]).toEqual([1, []])
  await owner.stop()
  await eventually(() => onProblem.mock.calls).toMatchObject([[{ name: 'NameNotFoundError' }]])
})

test('a record that the servers lack is no problem until its owner fails too', async () => {
  const { testnet, node, key: privateKey, name, signal } = await setUp(1)
  const owner = await testnet.createNode({ privateKey })
  await serveOwnName(owner)
  await node.dial(owner.getMultiaddrs())
  const ask = vi.spyOn(NameServers.prototype, 'ask')
  onTestFinished(() => ask.mockRestore())
  const onProblem = vi.fn()
  const watcher = nameWatcher(node, { name }, { signal, onRecord() {}, onProblem })
  void watcher.run()
  await eventually(() => ask.mock.calls.length).toBeGreaterThan(1)
  expect([onProblem.mock.calls, watcher.mayHearSoon(true)]).toEqual([[], true])
  await owner.stop()
  await eventually(() => onProblem.mock.calls[0]?.[0].message).toContain('No record of')
  expect(watcher.mayHearSoon(true)).toBe(false)
})

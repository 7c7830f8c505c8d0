import { peerIdFromString } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'
import { expect, test } from 'vitest'
import { quotaHostOf, STORAGE_LIMITS } from '../../src/apps/hub/limits.js'
import { NameRecords } from '../../src/apps/hub/name-records.js'
import { ProviderRecords } from '../../src/apps/hub/provider-records.js'
import { routingKey } from '../../src/net/names/record.js'
import { cidOf } from '../support/cids.js'
import { datastoreFrom, listed } from '../support/datastores.js'
import { newOwner, testSignal } from '../support/shares.js'

const HOUR_MS = 3_600_000
const ADDRESS = '/ip4/127.0.0.1/tcp/1'
const hashOf = (text) => cidOf(text).multihash.bytes

function setUp(limits = {}) {
  const clock = { nowMs: Date.now() }
  const refused = []
  const init = {
    datastore: new MemoryDatastore(),
    limits: { ...STORAGE_LIMITS, ...limits },
    onRefused: (limit, host) => refused.push(`${limit} ${host}`),
    now: () => clock.nowMs,
  }
  return { init, clock, refused }
}

const offer = (text, id, host = 'x', addresses = [multiaddr(ADDRESS).bytes]) => ({
  hash: hashOf(text),
  id,
  host,
  addresses,
})

test("a provider's addresses last as long as its last record, and then nothing is left", async () => {
  const { init, clock } = setUp()
  let records = await ProviderRecords.open(init)
  await Promise.all(['a', 'b', 'b'].map((text) => records.add(offer(text, 'p'))))
  expect(records.counts).toEqual({ records: 2, providers: 1 })
  clock.nowMs += 47 * HOUR_MS
  expect(await records.providersOf(hashOf('a'))).toEqual(['p'])
  await records.add(offer('b', 'p'))
  clock.nowMs += 47 * HOUR_MS
  expect(await records.providersOf(hashOf('a'))).toEqual([])
  await records.dropExpired(testSignal())

  records = await ProviderRecords.open(init)
  expect(records.counts).toEqual({ records: 1, providers: 1 })
  expect(records.addressesOf('p').map(String)).toEqual([ADDRESS])
  clock.nowMs += HOUR_MS
  await records.dropExpired(testSignal())
  expect([records.counts, records.addressesOf('p')]).toEqual([{ records: 0, providers: 0 }, []])
  expect(await listed(init.datastore.queryKeys({}))).toEqual([])
})

test('each limit refuses what is new, also after a restart, and never a renewal', async () => {
  const limits = { records: 5, recordsPerHost: 3, providers: 3, providersPerHost: 2 }
  const { init, refused } = setUp(limits)
  const offers = 'a p x,a q x,a r x,b p x,c p x,a s y,a t z,b s y,c s y,a p x'.split(',')
  for (const words of offers)
    await (await ProviderRecords.open(init)).add(offer(...words.split(' ')))
  expect(refused).toEqual(['providersPerHost x', 'recordsPerHost x', 'providers z', 'records y'])
  expect((await ProviderRecords.open(init)).counts).toEqual({ records: 5, providers: 3 })
})

test('addresses are bounded, the latest replace the rest, and a bad one costs only itself', async () => {
  const records = await ProviderRecords.open(setUp().init)
  const bad = [Uint8Array.of(0xff, 0xff), new Uint8Array(0), multiaddr('/tcp/1').bytes]
  await records.add(offer('a', 'p', 'x', bad))
  expect(records.counts.records).toBe(0)
  const many = Array.from(
    { length: 500 },
    (_, port) => multiaddr(`/ip4/127.0.0.1/tcp/${port}`).bytes,
  )
  await records.add(offer('a', 'p', 'x', [...bad, ...many]))
  expect(records.addressesOf('p')).toHaveLength(32)
  await records.moved('p', [many[1]])
  expect(records.addressesOf('p').map(String)).toEqual([ADDRESS])
})

test('the addresses of one IPv6 network are one host', () => {
  const hosts = ['2001:db8::1', '2001:db8::2:0:0:1', '2001:db8:0:1::1']
  expect(hosts.map((host) => quotaHostOf(multiaddr(`/ip6/${host}/tcp/1`)))).toEqual([
    '2001:0db8:0000:0000::/64',
    '2001:0db8:0000:0000::/64',
    '2001:0db8:0000:0001::/64',
  ])
})

test('a name takes only a valid record that is no older, within the limits, for 48 hours', async () => {
  const { init, clock, refused } = setUp({ namesPerHost: 1, names: 2 })
  const [a, b, c] = [await newOwner(), await newOwner(), await newOwner()]
  const put = async ({ name, sign }, sequence, host = 'x') => {
    const { bytes } = await sign(sequence, 'root', 100 * HOUR_MS)
    return (await NameRecords.open(init)).put(routingKey(name), bytes, host)
  }
  expect([await put(a, 2), await put(a, 1), await put(a, 3)]).toEqual([true, false, true])
  expect(await put({ ...b, name: a.name }, 9)).toBe(false)
  expect([await put(b, 1), await put(b, 1, 'y'), await put(c, 1, 'z')]).toEqual([
    false,
    true,
    false,
  ])
  expect(refused).toEqual(['namesPerHost x', 'names z'])

  const names = await NameRecords.open(init)
  expect(names.get(routingKey(a.name)).sequence).toBe(3n)
  clock.nowMs += 48 * HOUR_MS
  expect(names.get(routingKey(a.name))).toBeUndefined()
  await names.dropExpired()
  expect([names.size, await listed(init.datastore.queryKeys({}))]).toEqual([0, []])
})

test('format 1 opens whole, and a later one is refused', async () => {
  const datastore = await datastoreFrom(new URL('../fixtures/hub-v1/records.json', import.meta.url))
  const init = { ...setUp().init, datastore, now: () => 1_798_000_000_000 }
  const [records, names] = [await ProviderRecords.open(init), await NameRecords.open(init)]
  const [id] = await records.providersOf(hashOf('a'))
  expect(records.addressesOf(id).map(String)).toEqual([ADDRESS])
  expect(records.counts).toEqual({ records: 2, providers: 1 })
  expect(names.get(routingKey(peerIdFromString(id))).value).toBe(`/ipfs/${cidOf('a')}`)

  await datastore.put(new Key(`/hub/providers/${id}`), Buffer.from('{"version":2}'))
  await expect(ProviderRecords.open(init)).rejects.toThrow('from a newer softstate')
})

import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { crc32c } from '../../src/stores/crc32c.js'
import { seededRandom } from '../support/random.js'
import { nothing, numbered, refuse } from './contract.js'
import { PREFIX, WatchedDatastore } from './watched-datastore.js'

const readFixture = (path) =>
  JSON.parse(readFileSync(new URL(`../fixtures/${path}`, import.meta.url), 'utf8'))
const formatOne = readFixture('inbox-v1/records.json')
const fixture = readFixture('inbox-v2/records.json')
const FIXTURE_IDS = ['order-1', 'caf\xe9', '語\ud800', new Uint8Array([0, 255]), 'order-2']
const forEver = { retentionMs: Infinity }

function withChecksum(body) {
  const bytes = Buffer.concat([body, Buffer.alloc(4)])
  bytes.writeUInt32LE(crc32c(body), body.length)
  return bytes.toString('hex')
}

async function expectRefused(records, name) {
  const datastore = WatchedDatastore.from(records)
  await expect(datastore.openInbox(forEver)).rejects.toMatchObject({ name })
  expect(datastore.records).toEqual(records)
}

test.each([
  [1, formatOne],
  [2, fixture],
])('a store of format %i opens, with its ids and their times', async (_, records) => {
  const inbox = await WatchedDatastore.from(records).openInbox(forEver)
  expect(await inbox.receiveBatch(FIXTURE_IDS, refuse)).toEqual(Array(5).fill('duplicate'))
  const late = { retentionMs: 1000, now: () => 1_700_000_002_500 }
  expect((await WatchedDatastore.from(records).openInbox(late)).stats().totalTracked).toBe(1)
})

test('segments of version 2 open, with a merge, results and a forgotten id', async () => {
  const inbox = await WatchedDatastore.from(readFixture('inbox-v2/segments-v2.json')).openInbox()
  expect(await inbox.once('order-1', refuse, { fingerprint: 'print' })).toEqual({ total: 7 })
  expect([await inbox.has('order-2'), await inbox.once('order-3', refuse)]).toEqual([
    false,
    undefined,
  ])
  expect(inbox.stats().totalTracked).toBe(511)
})

test('a store of format 1 takes results, and forgets its old ids', async () => {
  const datastore = WatchedDatastore.from(formatOne)
  const inbox = await datastore.openInbox()
  await inbox.forget('order-1')
  await inbox.once('order-3', () => 3)
  const next = await datastore.openInbox()
  expect(await next.once('order-3', refuse)).toBe(3)
  expect([await next.has('order-1'), await next.has('order-2')]).toEqual([false, true])
})

test('format 2 has its settings', async () => {
  expect((await WatchedDatastore.from(fixture).openInbox()).settings).toMatchObject({
    maxTrackedMessages: 1000,
    retentionMs: Infinity,
    expiry: 'last-seen',
  })
})

test('the ids of format 1 stay, however often it is opened, until a retention is given', async () => {
  // A month of daily ids, renewed under 'last-seen' with a retention of 90 days.
  const datastore = WatchedDatastore.from(readFixture('inbox-v1/month.json'))
  for (const options of [{}, { maxTrackedMessages: 1000 }, {}]) {
    const inbox = await datastore.openInbox(options)
    expect(await inbox.receiveBatch(numbered(0, 30), refuse)).toEqual(Array(30).fill('duplicate'))
    await inbox.close()
  }
  expect((await datastore.openInbox({ retentionMs: 1000 })).stats().totalTracked).toBe(0)
})

test('format 1 is held to no cap', async () => {
  const datastore = new WatchedDatastore()
  await (await datastore.openInbox()).receiveBatch(numbered(0, 110_000), nothing)
  const head = withChecksum(Buffer.concat([Buffer.of(1), Buffer.alloc(16)]))
  const old = WatchedDatastore.from({ ...datastore.records, [`${PREFIX}head`]: head })
  expect((await old.openInbox()).stats().totalTracked).toBe(110_000)
})

test.each(Object.keys(fixture))(
  'any harm to %s is reported, and nothing is overwritten',
  async (key) => {
    const { [key]: hex, ...others } = fixture
    await expectRefused(others, 'StoreDamagedError')
    for (let at = 0; at < hex.length / 2; at++) {
      const flipped = Buffer.from(hex, 'hex')
      flipped[at] ^= 1 << (at % 8)
      await expectRefused({ ...others, [key]: flipped.toString('hex') }, 'StoreDamagedError')
      await expectRefused({ ...others, [key]: hex.slice(0, 2 * at) }, 'StoreDamagedError')
    }
  },
)

test.each(Object.keys(fixture))(
  'a newer %s is reported, and nothing is overwritten',
  async (key) => {
    await expectRefused(
      { ...fixture, [key]: withChecksum(Buffer.of(3, 9, 9)) },
      'StoreVersionError',
    )
  },
)

test('a record under a wrong key is reported', async () => {
  for (const name of ['stray', '00000000000003']) {
    const records = { ...fixture, [PREFIX + name]: fixture[`${PREFIX}00000000000000`] }
    await expectRefused(records, 'StoreDamagedError')
  }
})

test.each([
  [1, fixture],
  [2, readFixture('inbox-v2/segments-v2.json')],
])(
  'fuzzed records with a right checksum open or are refused (segments of version %i)',
  async (_, fixture) => {
    const random = seededRandom(3)
    const below = (limit) => Math.floor(random() * limit)
    const endings = new Set()
    for (let round = 0; round < 3000; round++) {
      const key = Object.keys(fixture)[below(Object.keys(fixture).length)]
      const whole = Buffer.from(fixture[key], 'hex').subarray(0, -4)
      const body = random() < 0.2 ? whole.subarray(0, below(whole.length)) : whole
      for (let edits = below(4); edits > 0; edits--) body[below(body.length)] = below(256)
      const opened = WatchedDatastore.from({ ...fixture, [key]: withChecksum(body) }).openInbox(
        forEver,
      )
      endings.add(
        await opened.then(
          () => 'opened',
          (error) => error.name,
        ),
      )
    }
    expect([...endings].sort()).toEqual(['StoreDamagedError', 'StoreVersionError', 'opened'])
  },
)

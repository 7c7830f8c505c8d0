import fc from 'fast-check'
import { describe, expect, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'
import { heldHandler, nothing, numbered, refuse } from './contract.js'
import { WatchedDatastore } from './watched-datastore.js'

const notKept = { name: 'ResultNotKeptError' }
const LARGE = 'x'.repeat(10_000)

describe.each([
  ['in memory', (options) => Inbox.open(options)],
  ['on a datastore', (options) => new WatchedDatastore().openInbox(options)],
])('%s', (_, open) => {
  test('the first caller gets what a repeat gets, and neither can change it', async () => {
    const inbox = await open({})
    const first = await inbox.once('m1', () => ({ at: new Date(0), gone: undefined }))
    expect(first).toStrictEqual({ at: '1970-01-01T00:00:00.000Z' })
    first.at = 'changed'
    expect(await inbox.once('m1', refuse)).toStrictEqual({ at: '1970-01-01T00:00:00.000Z' })
    expect(inbox.stats()).toMatchObject({ handled: 1, duplicates: 1 })
  })

  test.each([
    ['too long', '語'.repeat(21_845), '65536 bytes'],
    ['not JSON', 1n, 'BigInt'],
    [
      'emptied by JSON',
      { lines: [{ tags: new Set() }] },
      'result.lines[0].tags is an instance of Set',
    ],
  ])(
    'a result that is %s is refused, and its handler does not run again',
    async (_, value, words) => {
      const inbox = await open({})
      const handler = vi.fn(() => value)
      await expect(inbox.once('m1', handler)).rejects.toThrow(words)
      await expect(inbox.once('m1', handler)).rejects.toMatchObject(notKept)
      expect(handler).toHaveBeenCalledOnce()
    },
  )

  test('results count toward the memory limit, and leave with their ids', async () => {
    let nowMs = 0
    const inbox = await open({ maxMemoryBytes: 300_000, retentionMs: 10, now: () => nowMs })
    const fill = async (first) => {
      const errors = []
      for (const id of numbered(first, 40))
        await inbox.once(id, () => LARGE).catch((error) => errors.push(error.name))
      return errors
    }
    expect(await fill(0)).toEqual(Array(25).fill('InboxFullError'))
    expect(inbox.stats().capacityUsedPercent).toBe(100)
    expect(await inbox.once(numbered(0, 1)[0], refuse)).toBe(LARGE)
    nowMs = 10
    expect(await fill(100)).toHaveLength(25)
  })

  test('the results of evicted ids make room', async () => {
    const inbox = await open({ maxMemoryBytes: 300_000, maxTrackedMessages: 5 })
    for (const id of numbered(0, 100))
      expect(await inbox.once(Buffer.from(id), () => LARGE)).toBe(LARGE)
  })

  test('has and forget cover sent ids, and leave a running handler alone', async () => {
    const inbox = await open({})
    await inbox.markSent('mine')
    await expect(inbox.once('mine', refuse)).rejects.toMatchObject(notKept)
    expect([await inbox.has('mine'), await inbox.forget('mine'), await inbox.has('mine')]).toEqual([
      true,
      true,
      false,
    ])
    const held = heldHandler()
    const outcome = inbox.receive('m1', held.handler)
    await held.started
    expect([await inbox.forget('m1'), await inbox.receive('m1', refuse)]).toEqual([false, 'busy'])
    held.finish()
    expect(await outcome).toBe('handled')
  })
})

test('wrong use is named', async () => {
  const [exact, bloom] = [await Inbox.open(), await Inbox.open({ mode: 'bloom' })]
  for (const method of ['once', 'has', 'forget']) {
    await expect(bloom[method]('m1', nothing)).rejects.toThrow(`${method} needs mode 'exact'`)
  }
  for (const fingerprint of [1, 'x'.repeat(1025)]) {
    await expect(exact.once('m1', nothing, { fingerprint })).rejects.toThrow('fingerprint must')
  }
  await expect(exact.once('m1', nothing, { waitMs: -1 })).rejects.toThrow('waitMs')
  await expect(exact.receiveWithin({ query: nothing }, 'm1', nothing)).rejects.toThrow(
    'cannot join',
  )
})

test('a renewal that waits behind forget does not bring the id back', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox({ expiry: 'last-seen' })
  await inbox.once('m1', () => 1)
  await Promise.all([inbox.forget('m1'), inbox.receive('m1', refuse)])
  expect([await inbox.has('m1'), await (await datastore.openInbox()).has('m1')]).toEqual([
    false,
    false,
  ])
})

test('a rewrite of long results keeps them all, in records of a bounded size', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  const ids = numbered(0, 300)
  for (const id of ids) await inbox.once(id, () => id + LARGE)
  await inbox.reconfigure({})
  expect(Math.max(...datastore.puts)).toBeLessThan(1.1 * 2 ** 20)
  const next = await datastore.openInbox()
  for (const id of ids) expect(await next.once(id, refuse)).toBe(id + LARGE)
})

test('a restart loses no live id, changes no result, and undoes no forget', async () => {
  const world = fc.record({
    seed: fc.integer(),
    maxTrackedMessages: fc.constantFrom(5, 30, null),
    retentionMs: fc.constantFrom(50, 2000, Infinity),
    expiry: fc.constantFrom('first-seen', 'last-seen'),
    idCount: fc.constantFrom(40, 2000),
    restartShare: fc.constantFrom(0.001, 0.03),
  })
  const property = fc.asyncProperty(world, async ({ seed, idCount, restartShare, ...config }) => {
    const random = seededRandom(seed)
    let nowMs = 0
    const options = { ...config, now: () => nowMs }
    const datastore = new WatchedDatastore()
    /** Each id's latest result, or undefined once it is forgotten. */
    const latest = new Map()
    let inbox = await datastore.openInbox(options)
    for (let step = 0; step < 1200; step++, nowMs++) {
      if (random() < restartShare) {
        const before = inbox
        inbox = await datastore.openInbox(options)
        // An id that the cap evicted may come back, into the room that a forgotten one left.
        for (const [id, result] of latest) {
          if (
            result === undefined
              ? await inbox.has(id)
              : (await before.has(id)) && !(await inbox.has(id))
          ) {
            throw new Error(`The restart changed ${id}`)
          }
        }
      }
      const id = `m${Math.floor(random() ** 2 * idCount)}`
      const isLive = await inbox.has(id)
      if (random() < 0.15) {
        expect(await inbox.forget(id)).toBe(isLive)
        if (isLive) latest.set(id, undefined)
      } else {
        if (!isLive) latest.set(id, step)
        expect(await inbox.once(id, () => step)).toBe(latest.get(id))
      }
      // Lets tidying end, which a killed process would not go on with.
      await new Promise(setImmediate)
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 24, endOnFailure: true })
})

test('waitMs limits the wait of a repeat, and not the handler', async () => {
  const inbox = await Inbox.open()
  const result = await inbox.once(
    'm1',
    () => inbox.once('m1', nothing, { waitMs: 5 }).catch(({ name }) => name),
    { waitMs: 0 },
  )
  expect(result).toBe('IdBusyError')
})

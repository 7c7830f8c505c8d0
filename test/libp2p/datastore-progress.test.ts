import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'
import { expect, test } from 'vitest'
import { datastoreProgress } from '../../src/net/provider/datastore-progress.js'
import { contentsOf, datastoreFrom, listed } from '../support/datastores.js'

const [a, b, c] = [Uint8Array.of(1), Uint8Array.of(2, 0), new Uint8Array(128).fill(3)]
const cursor = { position: 0.25, atMs: 1_000 }
const update = (accepted, forgotten = []) => ({ cursor, accepted, forgotten })
const HEAD = new Key('/softstate/progress/head')

test('what is saved comes back', async () => {
  const datastore = new MemoryDatastore()
  const progress = datastoreProgress(datastore, { scope: 'net' })
  expect(await progress.cursor()).toBeUndefined()
  await progress.save(update([a, b]))
  await progress.save({ ...update([c], [a]), cursor: { position: 0.5, atMs: 2_000 } })

  const reopened = datastoreProgress(datastore, { scope: 'net' })
  expect(await reopened.cursor()).toEqual({ position: 0.5, atMs: 2_000 })
  expect(await listed(reopened.accepted())).toEqual([b, c])
})

test('another scope starts afresh, and so does a return to the first', async () => {
  const datastore = new MemoryDatastore()
  const under = (scope) => datastoreProgress(datastore, { scope })
  await under('one').save(update([a]))
  expect(await under('two').cursor()).toBeUndefined()
  expect(await listed(under('two').accepted())).toEqual([])
  await under('two').save(update([b]))
  await under('one').save(update([c]))
  expect(await listed(under('one').accepted())).toEqual([c])
  expect(Object.keys(await contentsOf(datastore))).toHaveLength(2)
})

test('a scope under which nothing was accepted displaces none', async () => {
  const datastore = new MemoryDatastore()
  await datastoreProgress(datastore, { scope: 'public' }).save(update([a]))
  await datastoreProgress(datastore, { scope: 'no addresses yet' }).save(update([], [a]))
  expect(await listed(datastoreProgress(datastore, { scope: 'public' }).accepted())).toEqual([a])
})

test.each([
  ['{"version":3}', 'StoreVersionError'],
  ['{"version":1,"sco', 'StoreDamagedError'],
  ['null', 'StoreDamagedError'],
  [
    '{"version":1,"scope":"net","epoch":"1-1","cursor":{"position":1,"atMs":0}}',
    'StoreDamagedError',
  ],
])('the head %s is reported and left alone', async (head, name) => {
  const datastore = new MemoryDatastore()
  const progress = datastoreProgress(datastore, { scope: 'net' })
  await progress.save(update([a]))
  await datastore.put(HEAD, new TextEncoder().encode(head))
  const before = await contentsOf(datastore)

  await expect(progress.cursor()).rejects.toMatchObject({ name })
  await expect(listed(progress.accepted())).rejects.toMatchObject({ name })
  await expect(progress.save(update([b], [a]))).rejects.toMatchObject({ name })
  expect(await contentsOf(datastore)).toEqual(before)
})

test('the version 1 fixture opens', async () => {
  const datastore = await datastoreFrom('test/fixtures/progress-v1/datastore.json')
  const progress = datastoreProgress(datastore, { scope: 'example' })
  expect(await progress.cursor()).toEqual(cursor)
  expect(await listed(progress.accepted())).toEqual([a, b])
  await progress.save(update([c]))
  expect(await listed(progress.accepted())).toEqual([a, b, c])
})

test('the version 2 fixture opens, and a new due time replaces the old', async () => {
  const datastore = await datastoreFrom('test/fixtures/progress-v2/datastore.json')
  const progress = datastoreProgress(datastore, { scope: 'example' })
  await progress.save({ ...update([b]), dueAtMs: [4_000.5] })
  expect(await listed(progress.dueTimes())).toEqual([
    { hash: a, dueAtMs: 2_000 },
    { hash: b, dueAtMs: 4_000 },
  ])
})

test('what one timing saved vouches for nothing under the other', async () => {
  const progress = datastoreProgress(new MemoryDatastore(), { scope: 'net' })
  await progress.save(update([a]))
  expect(await listed(progress.dueTimes())).toEqual([])
  await progress.save({ ...update([b]), dueAtMs: [2_000] })
  expect(await listed(progress.accepted())).toEqual([])
})

test('a scope is required', () => {
  expect(() => datastoreProgress(new MemoryDatastore(), {})).toThrow(/scope/)
})

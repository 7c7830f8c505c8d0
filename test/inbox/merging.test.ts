import { setImmediate } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { nothing, numbered } from './contract.js'
import { WatchedDatastore } from './watched-datastore.js'

const countOf = (datastore) => Object.keys(datastore.records).length

async function writeOneByOne(datastore, ids) {
  const inbox = await datastore.openInbox()
  for (const id of ids) await inbox.receive(id, nothing)
  await setImmediate()
}

test('ids written one at a time end up in few records, without a close', async () => {
  const datastore = new WatchedDatastore()
  await writeOneByOne(datastore, numbered(0, 10 * 512 + 5))
  expect(countOf(datastore)).toBe(1 + 10 + 5)
  expect((await datastore.openInbox()).stats().totalTracked).toBe(10 * 512 + 5)
})

test.each([0, 100])(
  'a merge that stops after %i deletes loses nothing, and is finished at open',
  async (most) => {
    const datastore = new WatchedDatastore()
    let deletes = 0
    datastore.delete = (key) => {
      if (deletes++ >= most) throw new Error('out of order')
      return WatchedDatastore.prototype.delete.call(datastore, key)
    }
    await writeOneByOne(datastore, numbered(0, 520))
    const next = WatchedDatastore.from(datastore.records)
    expect((await next.openInbox()).stats().totalTracked).toBe(520)
    expect(countOf(next)).toBe(1 + 1 + 8)
  },
)

test('a merged record that is missing is reported', async () => {
  const datastore = new WatchedDatastore()
  await writeOneByOne(datastore, numbered(0, 2 * 512 + 1))
  const segments = Object.keys(datastore.records).filter((key) => !key.endsWith('head'))
  for (const key of segments.sort().slice(0, 2)) {
    const { [key]: _, ...others } = datastore.records
    await expect(WatchedDatastore.from(others).openInbox()).rejects.toThrow(`${key} is missing`)
  }
})

test('the small records of many short runs are rewritten at open', async () => {
  const datastore = new WatchedDatastore()
  for (let run = 0; run < 3; run++) await writeOneByOne(datastore, numbered(400 * run, 400))
  await datastore.openInbox()
  expect(countOf(datastore)).toBe(2)
  expect((await datastore.openInbox()).stats().totalTracked).toBe(1200)
})

import { expect, test } from 'vitest'
import { BATCH_RECORDS, Batch } from '../../src/dedupe/batch.js'
import { lastingFilter } from '../../src/dedupe/fingerprint-set.js'
import { bloomFilter, exactFilter } from '../../src/dedupe/forgetting-filters.js'

const LIMITS = { maxMemoryBytes: 2 ** 31 }

/** Passes the ids from 0 up to `count`, and returns how many were new. */
async function passIds(filter, count) {
  const batch = new Batch('fingerprinted')
  let passed = 0
  for (let first = 0; first < count; first += BATCH_RECORDS) {
    batch.load([Buffer.alloc(4 * BATCH_RECORDS)])
    for (let at = 0; at < 4 * BATCH_RECORDS; at += 4) {
      batch.bytes.writeUInt32LE(first + at / 4, at)
      batch.add(at, at + 4, at, at + 4)
    }
    await filter.pass(batch, async () => {
      passed += batch.gatherFresh(0, batch.count).count
    })
  }
  return passed
}

test('without a cap, the first ids are still known after 10 million others', async () => {
  const filter = lastingFilter(LIMITS.maxMemoryBytes)
  expect(await passIds(filter, 10_010_000)).toBeGreaterThanOrEqual(10_010_000)
  expect(await passIds(filter, 1)).toBe(0)
})

test('a Bloom filter of the default size stops when it is full, and does not forget', async () => {
  await expect(passIds(bloomFilter(LIMITS), 14_000_000)).rejects.toThrow('10,000,000 ids, is full')
})

test.each([
  ['no retention', () => lastingFilter(2 ** 20)],
  ['a retention', () => exactFilter({ retentionMs: 3_600_000, maxMemoryBytes: 2 ** 20 })],
])('with %s and no cap, the memory limit stops the run', async (_, filter) => {
  await expect(passIds(filter(), 100_000)).rejects.toThrow('There is no room for more than')
})

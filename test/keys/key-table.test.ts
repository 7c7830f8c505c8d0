import assert from 'node:assert/strict'
import { expect, test } from 'vitest'
import { HalfSipHash } from '../../packages/core/src/keys/half-siphash.js'
import { Key } from '../../packages/core/src/keys/key.js'
import { KeySet } from '../../packages/core/src/keys/key-set.js'
import { KeyTable, NONE } from '../../packages/core/src/keys/key-table.js'
import { seededRandom } from '../support/random.js'

test.each([
  ['a sound hash', 6000, (hash) => hash],
  ['eight hashes, whose run wraps round the index', 200, (hash) => hash | 0xff1fffff],
  ['one hash', 100, () => 0],
])('with %s, the table agrees with a Map', (_, count, weaken) => {
  const random = seededRandom(count)
  const key = new Key(new HalfSipHash(32, Int32Array.of(1, 2)))
  const table = new KeyTable()
  const slots = new Map()
  const ids = Array.from({ length: count }, (_, at) =>
    `${at}`.padEnd(at % 97 === 0 ? 1024 : at % 40, at % 3 ? '.' : '語'),
  )
  for (let step = 0; step < 20 * count; step++) {
    const id = ids[Math.floor(random() * count)]
    key.read(id)
    key.hash = weaken(key.hash)
    const slot = table.find(key)
    assert.equal(slot, slots.get(id) ?? NONE)
    if (slot === NONE) {
      slots.set(id, table.add(key))
    } else if (random() < 0.4) {
      assert.equal(table.keyAt(slot), id)
      table.remove(slot)
      slots.delete(id)
    }
  }
  expect([table.size, new Set(slots.values()).size]).toEqual([slots.size, slots.size])
  expect(Math.max(...slots.values())).toBeLessThan(table.capacity)
})

test('keys of one shape survive a key of another joining their page', () => {
  const key = new Key(new HalfSipHash(32))
  const table = new KeyTable()
  const ids = [...Array.from({ length: 1500 }, (_, at) => `${at}`.padStart(9)), 'x'.repeat(99), 'y']
  const slots = ids.map((id) => table.add(key.read(id)))
  expect(slots.map((slot) => table.keyAt(slot))).toEqual(ids)
})

test('a table at its limit refuses another key, and keeps the rest', () => {
  const key = new Key(new HalfSipHash(32))
  const table = new KeyTable(1)
  table.add(key.read('a'))
  expect(() => table.add(key.read('b'))).toThrow(RangeError)
  expect(table.find(key.read('a'))).toBe(0)
})

test('a KeySet can be emptied while it is iterated, and used again', () => {
  const set = new KeySet()
  const keys = Array.from({ length: 5000 }, (_, at) => Uint8Array.of(at, at >> 8))
  expect(keys.every((key) => set.add(key) && !set.add(key) && set.has(key))).toBe(true)
  const visited = []
  for (const key of set) if (set.delete(key)) visited.push(key)
  expect(visited).toEqual(keys)
  expect([set.size, set.delete(keys[0]), set.add(keys[0]), set.size]).toEqual([0, false, true, 1])
})

import assert from 'node:assert/strict'
import { test } from 'vitest'
import { DueQueue } from '../../packages/core/src/schedule/due-queue.js'
import { seededRandom } from '../support/random.js'

const SLOTS = 12_000

// Large enough that most times lie past the horizon, which the scheduler's model test is not.
test.each([
  ['spread evenly', (random, step) => step + random() * SLOTS],
  ['all equal', () => 5],
  ['of a few values', (random) => Math.floor(random() * 4)],
  ['ever earlier', (_, step) => -step],
  ['ever later', (_, step) => step],
])('with times %s, the first slot is always one of the earliest', (_, draw) => {
  const random = seededRandom(3)
  const queue = new DueQueue(() => {})
  const times = new Float64Array(SLOTS).fill(Infinity)
  let step = 0
  const change = (slot, time) => {
    queue.delete(slot)
    if (time !== Infinity) queue.add(slot, time)
    times[slot] = time
  }
  queue.grow(SLOTS)
  for (let phase = 0; phase < 60; phase++) {
    for (let left = [0, 3, 100, 3000, 2 * SLOTS][Math.floor(random() * 5)]; left > 0; left--) {
      change(Math.floor(random() * SLOTS), random() < 0.1 ? Infinity : draw(random, step++))
    }
    if (phase % 7 === 0) {
      queue.shift(-2)
      times.set(times.map((time) => time - 2))
    }
    const expected = times.filter(Number.isFinite).sort()
    assert.deepEqual(queue.times().sort(), expected)
    for (const time of expected.subarray(0, [1, 40, 2500, 5000][Math.floor(random() * 4)])) {
      const slot = queue.first()
      assert.deepEqual([times[slot], queue.timeOf(slot)], [time, time])
      change(slot, Infinity)
    }
  }
})

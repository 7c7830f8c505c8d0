import assert from 'node:assert/strict'
import { test, vi } from 'vitest'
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

test('the counts follow every change, and read the times only now and then', () => {
  const random = seededRandom(4)
  const queue = new DueQueue(() => {})
  const times = new Float64Array(500).fill(Infinity)
  const reads = vi.spyOn(queue, 'times')
  const countBefore = (endMs) => times.filter((time) => time < endMs).length
  queue.grow(times.length)
  for (let nowMs = 0; nowMs < 200_000; nowMs += 100) {
    const slot = Math.floor(random() * times.length)
    times[slot] = [Infinity, nowMs, nowMs + (random() - 0.1) * 4e5, nowMs + random() * 4e6][
      slot % 4
    ]
    queue.delete(slot)
    if (times[slot] !== Infinity) queue.add(slot, times[slot])
    if (nowMs === 100_000) {
      queue.shift(-50_000)
      times.set(times.map((time) => time - 50_000))
    }
    assert.equal(queue.counts.dueBy(nowMs), times.filter((time) => time <= nowMs).length)
    let sum = 0
    for (const [slice, count] of queue.counts.forecast(nowMs, 4e6, 4).entries()) {
      const endMs = nowMs + (slice + 1) * 1e6
      sum += count
      assert(countBefore(endMs - 1e6 / 32) <= sum && sum <= countBefore(endMs))
    }
  }
  assert(reads.mock.calls.length <= 16)
})

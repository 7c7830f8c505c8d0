import { expect, test } from 'vitest'
import { History } from '../../src/status/history.js'

const sum = (values) => values.reduce((total, value) => total + value, 0)

function afterSeconds(seconds) {
  const history = new History()
  for (let second = 0; second < seconds; second++) {
    history.record(second * 1000, { succeeded: 3 * (second + 1), failed: second < 10 ? 0 : 1 })
  }
  return history.report()
}

test('slices widen and lose no count', () => {
  for (const seconds of [11, 60, 61, 121, 5000]) {
    const { sliceMs, succeeded, failed } = afterSeconds(seconds)
    expect(succeeded.length).toBe(Math.ceil((seconds * 1000) / sliceMs))
    expect(succeeded.length).toBeLessThanOrEqual(60)
    expect(sum(succeeded)).toBe(3 * seconds)
    expect(failed.indexOf(1)).toBe(Math.floor(10_000 / sliceMs))
  }
})

test('a long run keeps its last 34 hours', () => {
  const { sliceMs, succeeded, failed } = afterSeconds(100 * 2048)
  expect(sliceMs).toBe(2_048_000)
  expect(succeeded).toEqual(Array(60).fill(3 * 2048))
  expect(sum(failed)).toBe(0)
})

test('a pause leaves empty slices', () => {
  const history = new History()
  history.record(0, { succeeded: 1, failed: 0 })
  history.record(3500, { succeeded: 5, failed: 0 })
  expect(history.report().succeeded).toEqual([1, 0, 0, 4])
})

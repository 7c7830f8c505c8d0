import { expect, onTestFinished, test, vi } from 'vitest'
import { keepDialling } from '../../src/net/redial.js'
import { testSignal } from '../support/shares.js'

function start(dial) {
  vi.useFakeTimers()
  onTestFinished(() => vi.useRealTimers())
  const dialledAtMs = []
  keepDialling({ signal: testSignal() }, async () => dial(dialledAtMs.push(performance.now())))
  return dialledAtMs
}

const openConnection = () => Object.assign(new EventTarget(), { status: 'open' })

test('an open connection costs no timer, and its close is followed by dials that back off', async () => {
  const connection = openConnection()
  const dialledAtMs = start((count) => (count === 1 ? connection : Promise.reject(new Error())))
  await vi.advanceTimersByTimeAsync(60_000)
  expect(vi.getTimerCount()).toBe(0)
  connection.dispatchEvent(new Event('close'))
  await vi.advanceTimersByTimeAsync(4_000)
  expect(dialledAtMs).toEqual(
    [0, 60_000, 60_500, 61_500, 63_500].map((ms) => expect.closeTo(ms, -1)),
  )
})

test('a peer that drops each connection is dialled twice a second at most', async () => {
  const dialledAtMs = start(() => {
    const connection = openConnection()
    setTimeout(() => connection.dispatchEvent(new Event('close')), 5)
    return connection
  })
  await vi.advanceTimersByTimeAsync(4_900)
  expect(dialledAtMs).toHaveLength(10)
})

import { beforeEach, expect, test, vi } from 'vitest'
import { Connections } from '../../packages/core/src/stores/postgres/connections.js'

beforeEach(() => {
  vi.useFakeTimers()
  return () => vi.useRealTimers()
})

function poolOfThree() {
  const client = () => ({ query: async () => ({}), release() {}, on() {}, off() {} })
  const pool = { totalCount: 0, options: { max: 3 }, connect: async () => client() }
  const connections = new Connections(pool, 10_000)
  const ends = []
  const run = (count, handler) => {
    for (let at = 0; at < count; at++) {
      connections.use(handler).then(
        () => ends.push('done'),
        (error) => ends.push(error.name),
      )
    }
  }
  return { run, ends, nested: () => connections.use(async () => {}) }
}

const lasting = (ms) => () => new Promise((resolve) => setTimeout(resolve, ms))

test('a backlog of handlers that each await a second connection settles within a minute', async () => {
  const { run, ends, nested } = poolOfThree()
  run(1000, nested)
  await vi.advanceTimersByTimeAsync(40_000)
  expect(ends).toEqual(Array(1000).fill('StoreFailedError'))
})

test('a backlog behind one poolful of such handlers is served', async () => {
  const { run, ends, nested } = poolOfThree()
  run(3, nested)
  run(9, lasting(5000))
  await vi.advanceTimersByTimeAsync(60_000)
  expect(ends).toEqual([...Array(3).fill('StoreFailedError'), ...Array(9).fill('done')])
})

test('a backlog behind handlers that are only slow is served', async () => {
  const { run, ends } = poolOfThree()
  run(9, lasting(50_000))
  await vi.advanceTimersByTimeAsync(1000)
  run(1, lasting(0))
  await vi.advanceTimersByTimeAsync(160_000)
  expect(ends).toEqual(['StoreFailedError', ...Array(9).fill('done')])
})

import { getEventListeners } from 'node:events'
import { withDeadline } from '@softstate/core/internal'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'

beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

test('work that ignores its signal is given up at the deadline', async () => {
  const work = vi.fn(() => new Promise(() => {}))
  const result = withDeadline({ timeoutMs: 5, what: 'Waiting' }, work)
  vi.advanceTimersByTime(5)
  await expect(result).rejects.toMatchObject({
    name: 'TimeoutError',
    message: 'Waiting took over 5 ms',
  })
  expect(work.mock.calls[0][0].aborted).toBe(true)
})

test("an abort gives the caller's reason, and leaves no timer", async () => {
  const caller = new AbortController()
  const deadline = { timeoutMs: 5, what: 'Waiting', signal: caller.signal }
  const result = withDeadline(deadline, () => new Promise(() => {}))
  caller.abort(new Error('enough'))
  await expect(result).rejects.toThrow('enough')
  expect(vi.getTimerCount()).toBe(0)
})

test('work that ends leaves no timer and no listener', async () => {
  const { signal } = new AbortController()
  expect(await withDeadline({ timeoutMs: 5, what: 'Waiting', signal }, () => 1)).toBe(1)
  expect([vi.getTimerCount(), getEventListeners(signal, 'abort')]).toEqual([0, []])
})

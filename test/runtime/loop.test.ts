import { getEventListeners } from 'node:events'
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest'
import { Backoff, Loop, Pause } from '../../src/runtime/loop.js'

let stop: AbortController
let signal: AbortSignal

beforeEach(() => {
  vi.useFakeTimers({ now: 0 })
  stop = new AbortController()
  signal = stop.signal
})
afterEach(() => vi.useRealTimers())

describe('a loop', () => {
  it('waits as long as each pass says, and leaves nothing behind at the abort', async () => {
    const times = []
    const loop = new Loop({ signal, firstDelayMs: 5 }, () => 10 * times.push(Date.now()))
    await vi.advanceTimersByTimeAsync(70)
    expect(times).toEqual([5, 15, 35, 65])
    expect(getEventListeners(signal, 'abort')).toHaveLength(1)
    stop.abort()
    await loop.done
    expect(vi.getTimerCount()).toBe(0)
    expect(getEventListeners(signal, 'abort')).toEqual([])
  })

  it('has no timer while idle, and makes one pass for wakes that come together', async () => {
    const pass = vi.fn(() => Infinity)
    const loop = new Loop({ signal, firstDelayMs: Infinity }, pass)
    expect(vi.getTimerCount()).toBe(0)
    loop.wake()
    loop.wake()
    expect(pass).not.toHaveBeenCalled()
    await vi.advanceTimersByTimeAsync(1_000)
    expect(pass).toHaveBeenCalledTimes(1)
    expect(vi.getTimerCount()).toBe(0)
  })

  it('answers a wake during a pass with another pass after it', async () => {
    const times = []
    const loop = new Loop({ signal }, async () => {
      times.push(Date.now())
      await new Promise((resolve) => setTimeout(resolve, 100))
      return Infinity
    })
    await vi.advanceTimersByTimeAsync(50)
    loop.wake()
    await vi.advanceTimersByTimeAsync(1_000)
    expect(times).toHaveLength(2)
    expect(times[1]).toBeGreaterThanOrEqual(100)
  })

  it('backs off up to the limit, and starts afresh after a success', async () => {
    const times = []
    const counts = []
    const onFailure = (_, failures) => counts.push(failures)
    new Loop({ signal, retry: new Backoff(10, 30), onFailure }, () => {
      if (times.push(Date.now()) === 5) return 100
      throw new Error('down')
    })
    await vi.advanceTimersByTimeAsync(200)
    expect(times).toEqual([0, 10, 30, 60, 90, 190, 200])
    expect(counts).toEqual([1, 2, 3, 4, 1, 2])
  })

  it('ends with a throw that is not retried', async () => {
    const loop = new Loop({ signal }, () => Promise.reject(new Error('broken')))
    await Promise.all([expect(loop.done).rejects.toThrow('broken'), vi.runAllTimersAsync()])
  })

  it('waits for the running pass at the abort, and takes its throw for no failure', async () => {
    const [onFailure, onDone] = [vi.fn(), vi.fn()]
    const pass = () => new Promise<number>((_, reject) => setTimeout(reject, 100))
    new Loop({ signal, retry: new Backoff(1, 1), onFailure }, pass).done.then(onDone)
    await vi.advanceTimersByTimeAsync(50)
    stop.abort()
    await vi.advanceTimersByTimeAsync(40)
    expect(onDone).not.toHaveBeenCalled()
    await vi.advanceTimersByTimeAsync(10)
    expect(onDone).toHaveBeenCalled()
    expect(onFailure).not.toHaveBeenCalled()
  })

  it('makes no pass if it was aborted before it began', async () => {
    const pass = vi.fn()
    await new Loop({ signal: AbortSignal.abort() }, pass).done
    expect(pass).not.toHaveBeenCalled()
  })
})

describe('a pause', () => {
  it('gives no timer a negative delay, of which Node would warn', async () => {
    const setTimer = vi.spyOn(globalThis, 'setTimeout')
    const waiting = new Pause().wait(-0.1, { signal })
    const delays = setTimer.mock.calls.map(([, delayMs]) => delayMs)
    setTimer.mockRestore()
    await vi.advanceTimersByTimeAsync(1)
    await waiting
    expect(delays).toEqual([0])
  })

  it('does not end at once when it is longer than a timer can be', async () => {
    const pause = new Pause()
    const onEnd = vi.fn()
    const waiting = pause.wait(2 ** 40, { signal }).then(onEnd)
    await vi.advanceTimersByTimeAsync(1_000)
    expect(onEnd).not.toHaveBeenCalled()
    pause.wake()
    await waiting
    expect(vi.getTimerCount()).toBe(0)
  })
})

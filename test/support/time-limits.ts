// A short limit also runs out while a busy machine connects. So a test keeps a long one, and has
// its time pass once only the wait that it means is left.
import { onTestFinished, vi } from 'vitest'
import { ProgressMeter } from '../../src/files/sync/progress.js'

/** A copy's stall counts 200 times, while it lacks `path` alone and its progress passes `isLast`. */
export function hurryStall(path, isLast = (_progress) => true) {
  const { sample } = ProgressMeter.prototype
  const spy = vi.spyOn(ProgressMeter.prototype, 'sample').mockImplementation(function () {
    const progress = sample.call(this)
    const { count, entries } = this.missing()
    const isMeant = count === 1 && entries[0].path === path && isLast(progress)
    return { ...progress, stalledMs: progress.stalledMs * (isMeant ? 200 : 1) }
  })
  onTestFinished(() => spy.mockRestore())
  return () => spy.mockRestore()
}

/** Gives a function that moves `performance.now` ahead, 10 s at a time, until its promise settles. */
export function skippingClock() {
  const { now } = Object.getPrototypeOf(performance)
  let skippedMs = 0
  const clock = vi.spyOn(performance, 'now')
  clock.mockImplementation(() => now.call(performance) + skippedMs)
  onTestFinished(() => clock.mockRestore())
  return async (waiting) => {
    const timer = setInterval(() => (skippedMs += 10_000), 100)
    try {
      return await waiting
    } finally {
      clearInterval(timer)
    }
  }
}

import { onTestFinished, vi } from 'vitest'

/**
 * A short limit that bites only where the test says, so that a stall elsewhere does not reach it.
 * While it is suspended, timeouts of just `ms` start over, and intervals do not tick.
 */
export function suspendedLimit(ms: number) {
  const { setInterval, setTimeout } = globalThis
  let isInForce = false
  const spies = [
    vi.spyOn(globalThis, 'setTimeout').mockImplementation((callback, delayMs, ...args) => {
      if (delayMs !== ms) return setTimeout(callback, delayMs, ...args)
      const timer = setTimeout(() => (isInForce ? callback(...args) : timer.refresh()), ms)
      return timer
    }),
    vi
      .spyOn(globalThis, 'setInterval')
      .mockImplementation((callback, delayMs, ...args) =>
        setInterval(() => isInForce && callback(...args), delayMs),
      ),
  ]
  onTestFinished(() => {
    for (const spy of spies) spy.mockRestore()
  })
  const enforce = (): void => {
    isInForce = true
  }
  async function during<Value>(pending: Promise<Value>): Promise<Value> {
    enforce()
    try {
      return await pending
    } finally {
      isInForce = false
    }
  }
  return { ms, enforce, during }
}

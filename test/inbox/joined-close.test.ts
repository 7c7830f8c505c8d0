import { expect, onTestFinished, test, vi } from 'vitest'
import { openOnPool, sleep } from './pooled-store.js'

test.each(['claim', 'handler', 'commit'])(
  'close outwaits a receiveWithin that hangs in its %s, which still ends whole',
  async (step) => {
    vi.useFakeTimers()
    onTestFinished(vi.useRealTimers)
    const [{ inbox, pool }, events] = [await openOnPool(), []]
    const take = async (name) => {
      await sleep(name === step ? 60_000 : 1)
      events.push(name)
    }
    pool.store.join = async () => {
      await take('claim')
      return { verdicts: ['claimed'], commit: () => take('commit'), release: () => take('release') }
    }
    const within = inbox.receiveWithin({ query() {} }, 'a', () => take('handler'))
    void inbox.receive('b', () => sleep(20_000))
    const closed = vi.fn()
    void inbox.close().then(closed)
    await vi.advanceTimersByTimeAsync(29_000)
    expect(closed).not.toHaveBeenCalled()
    await vi.advanceTimersByTimeAsync(2000)
    expect(closed).toHaveBeenCalled()
    await vi.advanceTimersByTimeAsync(60_000)
    expect([await within, events]).toEqual(['staged', ['claim', 'handler', 'commit']])
  },
)

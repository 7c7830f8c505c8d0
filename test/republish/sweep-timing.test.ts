import fc from 'fast-check'
import { expect, it } from 'vitest'
import { jitterTiming, sweepTiming } from '../../packages/core/src/index.js'
import { HOUR } from '../../sim/virtual-clock.js'

const position = (hash) => hash[0] / 256

it('makes a hash due at the first pass of the cursor after the look-ahead', () => {
  const unit = fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true })
  const property = fc.property(fc.nat(255), unit, fc.nat(1e9), (byte, start, laterMs) => {
    const timing = sweepTiming({ position })
    const random = () => start
    expect(timing.positionAt(1e12, random)).toBeCloseTo(start)
    const nowMs = 1e12 + laterMs
    const dueAtMs = timing.steady(Uint8Array.of(byte), nowMs, random)
    expect(dueAtMs - nowMs).toBeGreaterThanOrEqual(timing.lookaheadMs)
    expect(dueAtMs - nowMs).toBeLessThanOrEqual(timing.longestGapMs)
    const offBy = Math.abs(timing.positionAt(dueAtMs, random) - byte / 256)
    expect(Math.min(offBy, 1 - offBy)).toBeLessThan(1e-9)
  })
  fc.assert(property, { seed: 1 })
})

it('refuses a timing that would let records lapse', () => {
  expect(() => sweepTiming({ position, intervalMs: 47.5 * HOUR })).toThrow(/lapse/)
  expect(() => jitterTiming({ intervalMs: HOUR, recordLifetimeMs: 1.25 * HOUR })).toThrow(/lapse/)
})

it('refuses other bad settings by name', () => {
  expect(() => sweepTiming({})).toThrow(/position/)
  expect(() => sweepTiming({ position, lookaheadMs: HOUR })).toThrow(/lookaheadMs/)
  expect(() => sweepTiming({ position, interval: 5 })).toThrow(/Unknown setting: interval/)
  expect(() => jitterTiming({ replicas: 2.5 })).toThrow(/replicas/)
  expect(() => jitterTiming({ receiverRate: { burst: 1 } })).toThrow(/recordsPerSecond/)
})

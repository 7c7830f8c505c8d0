import { around, isWithin, type Span } from '../../../schedule/places.js'
import type { Probe } from '../protocol.js'
import type { Sampler } from './sampler.js'

/** About a quarter of the keyspace that 20 servers share on a network of 10,000. */
const FIRST_STEP = 2 ** -11

/** What the servers closest to one hash said. */
export interface Finding {
  readonly probe: Probe
  /** `thin`: some have the record, but no more than half. */
  readonly state: 'sound' | 'thin' | 'missing'
}

/** Yields what to ask, and is given the findings. A probe that nobody answered has none. */
export type Inquiry<Result> = Generator<Probe[], Result, Finding[]>

export const isShort = ({ state }: Finding): boolean => state !== 'sound'

export function isMostlyShort(findings: Finding[]): boolean {
  return 2 * findings.filter(isShort).length > findings.length
}

export function findingOf(probe: Probe, answers: readonly boolean[]): Finding {
  const holders = answers.filter((answer) => answer === true).length
  if (holders === 0) return { probe, state: 'missing' }
  return { probe, state: 2 * holders > answers.length || probe.isUnderWay ? 'sound' : 'thin' }
}

/** The regions that share the fate of these hashes. A hash whose neighbours are sound has none. */
export function* regionsAround(short: Finding[], sampler: Sampler): Inquiry<Span[]> {
  const regions: Span[] = []
  for (const { probe } of short) {
    if (regions.some((region) => isWithin(probe.place, region))) continue
    const before = yield* reachOfLoss(probe.place, -1, sampler)
    const after = yield* reachOfLoss(probe.place, 1, sampler)
    if (!before.hasSpread && !after.hasSpread) continue
    regions.push({ start: around(probe.place - before.reach), width: before.reach + after.reach })
  }
  return regions
}

/** Goes out in doubling steps to the first sound hash, so it overshoots by a factor of two at most. */
function* reachOfLoss(
  origin: number,
  direction: 1 | -1,
  sampler: Sampler,
): Inquiry<{ reach: number; hasSpread: boolean }> {
  let hasSpread = false
  for (let step = FIRST_STEP; step < 1 / 2; hasSpread = true) {
    const probe = sampler.nearest(around(origin + direction * step), direction)
    const reach = probe ? around(direction * (probe.place - origin)) : 1
    if (probe === undefined || reach < step / 2 || reach >= 1 / 2) break
    if (!(yield [probe]).some(isShort)) return { reach, hasSpread }
    step = 2 * reach
  }
  return { reach: 1 / 2, hasSpread }
}

import { HOUR, MINUTE } from '../virtual-clock.js'
import { World } from '../world.js'
import { atMost, type Finding, noted } from './finding.js'

export const SWEEP_INTERVAL_MS = 22 * HOUR

export interface SweepSize {
  seed: number
  servers: number
  keys: number
  cycles: number
}

/** A calm network: what the first pass and each cycle after it cost, and where the records land. */
export async function runSweep({ cycles, ...size }: SweepSize): Promise<Finding[]> {
  const world = new World(size)
  const findings: Finding[] = []
  // Audits cost the same on a network of any size. At 10,000 servers this comes to 1,200.
  const mostLookups = 0.085 * size.servers + 350
  const measure = async (name: string, run: () => Promise<unknown>): Promise<void> => {
    const before = { ...world.counts }
    await run()
    const { held, everywhere } = world.survey()
    findings.push(
      atMost(`${name}: lookups`, world.counts.lookups - before.lookups, mostLookups),
      noted(`${name}: audits among them`, world.counts.audits - before.audits),
      atMost(`${name}: dials a server`, (world.counts.dials - before.dials) / size.servers, 1.2),
      atMost(`${name}: keys missing from one of their 20 closest`, held - everywhere, 0),
    )
  }

  world.node.start()
  await measure('First pass', () => world.runFirstPass())
  findings.push(noted('First pass: minutes', world.clock.elapsedMs / MINUTE))
  for (let cycle = 1; cycle <= cycles; cycle++) {
    await measure(`Cycle ${cycle}`, () => world.clock.run(SWEEP_INTERVAL_MS))
  }
  const repairs = world.node.republisher?.status().audit?.repairs ?? Number.NaN
  await world.node.stop('stop')
  return [
    ...findings,
    atMost('Repairs', repairs, 0),
    atMost('Records that lapsed', world.records.lapses, 0),
    atMost('Most open connections', world.counts.mostConnections, world.settings.maxConnections),
  ]
}

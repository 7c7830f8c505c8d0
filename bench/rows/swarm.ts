import { execFileSync } from 'node:child_process'
import { setMaxListeners } from 'node:events'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { withCleanups } from '../../src/runtime/cleanups.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { type FleetOptions, startFleet } from '../support/fleet.js'
import { largeFile, smallFiles, temporaryFolder } from '../support/sharing.js'

const MIRRORS = 8
const LARGE_BYTES = 200_000_000
const SMALL_BYTES = 20_300_000

/** From the start of the processes. With `--once` they serve nothing, so each takes a copy. */
function startTogether(options: FleetOptions, flags: string[] = []) {
  return (folder: string): Promise<Measurement> =>
    withCleanups(async (cleanups) => {
      setMaxListeners(0, process)
      const fleet = await startFleet(cleanups, folder, options)
      execFileSync('sync')
      const startMs = performance.now()
      const mirrors = fleet.startMirrors(MIRRORS, flags)
      const end = flags.includes('--once') ? 'done' : 'mirrored'
      await Promise.all(mirrors.map((mirror) => mirror.waitForEvent(end)))
      const seconds = (performance.now() - startMs) / 1000
      mirrors.forEach(fleet.check)
      return { metrics: { seconds, copies: (await fleet.sentBytes()) / LARGE_BYTES } }
    })
}

function updateRunning(): Promise<Measurement> {
  return withCleanups(async (cleanups) => {
    setMaxListeners(0, process)
    const [folder, added] = await Promise.all([temporaryFolder(), smallFiles()])
    cleanups.defer(folder.tearDown)
    await writeFile(join(folder.context, 'first'), 'version')
    const fleet = await startFleet(cleanups, folder.context, { access: '--closed' })
    const mirrors = fleet.startMirrors(MIRRORS)
    await Promise.all(mirrors.map((mirror) => mirror.waitForEvent('mirrored')))
    const startMs = performance.now()
    execFileSync('mv', [added.context, join(folder.context, 'added')])
    await Promise.all(mirrors.map((mirror) => mirror.waitForEvent('mirrored')))
    const seconds = (performance.now() - startMs) / 1000
    mirrors.forEach(fleet.check)
    return { metrics: { seconds, copies: (await fleet.sentBytes()) / SMALL_BYTES } }
  })
}

function figuresOf(work: string): Row['figures'] {
  const copies = { metric: 'copies', unit: 'copies', atMost: 1.5 }
  return [
    reading(`What the origin sends to ${work}`, copies),
    reading(`Time for ${work}`, { metric: 'seconds', unit: 's' }),
  ]
}

function startRow(name: string, work: string, options: FleetOptions): Row<string> {
  return {
    name,
    setUp: () => largeFile(LARGE_BYTES),
    contenders: { softstate: startTogether(options), apart: startTogether(options, ['--once']) },
    figures: [
      ...figuresOf(work),
      advantage(`Speed of ${work}, against eight with \`--once\``, {
        metric: 'seconds',
        peer: 'apart',
      }),
    ],
  }
}

export const swarmRows = [
  startRow('swarm-start', 'eight mirrors that start together on 200 MB', {}),
  startRow('swarm-limited', 'eight mirrors of 200 MB from an origin of 40 MB/s', {
    bytesPerSecond: 40_000_000,
  }),
  {
    name: 'swarm-update',
    contenders: { softstate: updateRunning },
    figures: figuresOf('eight running mirrors that get 5,000 new files, in a closed group'),
  } satisfies Row,
]

import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { type Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { type Figure, type Measurement, type Row, reading } from '../row.js'
import { cpuSecondsOf } from '../support/cpu.js'
import { startShare, temporaryFolder } from '../support/sharing.js'

const FIRST_COPY_TIMEOUT_MS = 600_000
/** The clock of a process ticks every 10 ms, so edits are timed in groups. The median leaves out the regular look. */
const GROUPS = 5
const EDITS_PER_GROUP = 4
const QUIET = { forMs: 3_000, cpuSeconds: 0.05 }
const AFTER_EDIT_MS = 300

async function newFolder(cleanups: Cleanups): Promise<string> {
  const { context, tearDown } = await temporaryFolder()
  cleanups.defer(tearDown)
  return context
}

async function start(cleanups: Cleanups, ...args: string[]): Promise<Cli> {
  const env = { XDG_STATE_HOME: await newFolder(cleanups) }
  const cli = new Cli([...args, '--json'], { env, timeoutMs: FIRST_COPY_TIMEOUT_MS })
  cleanups.defer(() => cli.stop())
  return cli
}

/** Until the first copy is announced, and has had its first look. */
async function awaitQuiet(processes: Cli[]): Promise<void> {
  const spent = () => processes.reduce((sum, { pid }) => sum + cpuSecondsOf(pid), 0)
  for (const endMs = performance.now() + FIRST_COPY_TIMEOUT_MS; performance.now() < endMs; ) {
    const before = spent()
    await sleep(QUIET.forMs)
    if (spent() - before <= QUIET.cpuSeconds) return
  }
  throw new Error('The share and the mirror never came to rest')
}

/** A share and a mirror behind a hub, from an edit until the mirror has placed and announced it. */
function editsAmong(files: number, pathOf: (index: number) => string): () => Promise<Measurement> {
  return () =>
    withCleanups(async (cleanups) => {
      const [origin, copy] = [await newFolder(cleanups), await newFolder(cleanups)]
      for (let index = 0; index < files; index++) {
        mkdirSync(dirname(join(origin, pathOf(index))), { recursive: true })
        writeFileSync(join(origin, pathOf(index)), `file ${index}`)
      }
      const [address] = (await (await start(cleanups, 'hub')).waitForEvent('ready')).addresses
      const share = await startShare(cleanups, origin, { address })
      const { name } = await share.waitForEvent('ready')
      const mirror = await start(cleanups, 'mirror', name, copy, '--peer', address)
      await mirror.waitForEvent('mirrored')
      await awaitQuiet([share, mirror])

      const [ofMirror, ofShare]: number[][] = [[], []]
      for (let edit = 1; edit <= GROUPS * EDITS_PER_GROUP; ) {
        const before = [cpuSecondsOf(mirror.pid), cpuSecondsOf(share.pid)]
        for (const end = edit + EDITS_PER_GROUP; edit < end; edit++) {
          const [path, text] = [pathOf((edit * 7_919) % files), `edit ${edit}`]
          writeFileSync(join(origin, path), text)
          await mirror.waitForEvent('mirrored')
          if (readFileSync(join(copy, path), 'utf8') !== text) throw new Error(`${path} differs`)
          await sleep(AFTER_EDIT_MS)
        }
        ofMirror.push(cpuSecondsOf(mirror.pid) - before[0])
        ofShare.push(cpuSecondsOf(share.pid) - before[1])
      }
      const perEditMs = (groups: number[]) =>
        (1_000 * groups.sort((a, b) => a - b)[GROUPS >> 1]) / EDITS_PER_GROUP
      return { metrics: { mirrorMs: perEditMs(ofMirror), shareMs: perEditMs(ofShare) } }
    })
}

function editRow(name: string, shape: string, pathOf: (index: number) => string): Row {
  const figuresOf = (who: string, metric: string, atMost?: number): Figure[] => {
    const label = `A ${who}'s CPU for one edit among 50,000 files ${shape}`
    return [
      reading(label, { metric, of: 'large', unit: 'ms' }),
      {
        label: `${label}, over that among 5,000`,
        unit: '×',
        atMost,
        value: ({ large, small }) => large[metric] / small[metric],
      },
    ]
  }
  return {
    name,
    contenders: { large: editsAmong(50_000, pathOf), small: editsAmong(5_000, pathOf) },
    figures: [...figuresOf('mirror', 'mirrorMs', 2), ...figuresOf('share', 'shareMs')],
  }
}

export const editRows: Row[] = [
  editRow('edit-tree', 'in folders of 100', (index) => {
    return `${Math.floor(index / 1_000)}/${Math.floor(index / 100)}/file-${index}`
  }),
  editRow('edit-flat', 'in one folder', (index) => `file-${index}`),
]

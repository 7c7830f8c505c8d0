import { spawnSync } from 'node:child_process'
import { hash } from 'node:crypto'
import { appendFile, mkdtemp, open, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { builtPath } from '../support/built.js'
import { idsOf } from '../support/ids.js'
import { messageNumbers } from '../support/message-stream.js'

const LINES = 3_000_000
const RECORDS = 2_000_000
const LINES_PER_WRITE = 100_000

/** The whole process, from a file to a file. GNU time gives its peak memory. */
async function measureCommand(folder: string, ...command: string[]): Promise<Measurement> {
  const output = await open(join(folder, 'output'), 'w')
  const startMs = performance.now()
  const { error, status, stderr } = spawnSync('time', ['-f', '%M', ...command, 'input'], {
    cwd: folder,
    stdio: ['ignore', output.fd, 'pipe'],
    // Spares gawk the work of decoding characters.
    env: { ...process.env, LC_ALL: 'C' },
  })
  const seconds = (performance.now() - startMs) / 1000
  await output.close()
  if (status !== 0) throw new Error(`This row needs GNU time and gawk: ${error ?? stderr}`)
  return {
    metrics: { seconds, megabytes: (Number(stderr) * 1024) / 1e6 },
    answer: hash('sha256', await readFile(join(folder, 'output'))),
  }
}

function measureDedupe(folder: string, ...flags: string[]): Promise<Measurement> {
  return measureCommand(folder, process.execPath, builtPath('cli/main.js'), 'dedupe', ...flags)
}

type Numbers = ReturnType<typeof messageNumbers>['numbers']

async function writeInput(count: number, linesOf: (numbers: Numbers) => unknown[]) {
  const folder = await mkdtemp(join(tmpdir(), 'softstate-bench-'))
  const { numbers } = messageNumbers(count)
  for (let first = 0; first < count; first += LINES_PER_WRITE) {
    const lines = linesOf(numbers.subarray(first, first + LINES_PER_WRITE))
    await appendFile(join(folder, 'input'), `${lines.join('\n')}\n`)
  }
  return { context: folder, tearDown: () => rm(folder, { recursive: true }) }
}

/** A sensor's reading. Its repeats differ in their time, so only the id tells them. */
function readingOf(number: number, position: number): string {
  const [lat, lon, value] = [1, 2, 3].map((step) => +(90 * Math.sin(step * number)).toFixed(6))
  const time = 1.7e9 + position / 8
  return JSON.stringify({ time, lat, lon, id: 1e9 + number, value, unit: 'kPa' })
}

export const dedupeRow: Row<string> = {
  name: 'dedupe',
  setUp: () => writeInput(LINES, (numbers) => idsOf('strings', numbers)),
  contenders: {
    softstate: (folder) => measureDedupe(folder),
    gawk: (folder) => measureCommand(folder, 'gawk', '!seen[$0]++'),
  },
  figures: [
    reading('dedupe, 3,000,000 lines: time', { metric: 'seconds', unit: 's' }),
    advantage('dedupe, 3,000,000 lines: speed against gawk', {
      metric: 'seconds',
      peer: 'gawk',
      atLeast: 2,
    }),
    reading('dedupe, 3,000,000 lines: peak memory', { metric: 'megabytes', unit: 'MB' }),
    advantage('dedupe, 3,000,000 lines: less memory than gawk', {
      metric: 'megabytes',
      peer: 'gawk',
      atLeast: 1,
    }),
  ],
}

export const dedupeKeyRow: Row<string> = {
  name: 'dedupe-key',
  setUp: () => writeInput(RECORDS, (numbers) => Array.from(numbers, readingOf)),
  contenders: {
    softstate: (folder) => measureDedupe(folder, '--key', 'id'),
    // It cuts out the fourth field, and checks nothing.
    gawk: (folder) => measureCommand(folder, 'gawk', '-F,', '!seen[$4]++'),
  },
  figures: [
    reading('dedupe --key, 2,000,000 records: time', { metric: 'seconds', unit: 's' }),
    advantage('dedupe --key, 2,000,000 records: speed against gawk', {
      metric: 'seconds',
      peer: 'gawk',
      atLeast: 1.5,
    }),
  ],
}

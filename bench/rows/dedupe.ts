import { spawnSync } from 'node:child_process'
import { hash } from 'node:crypto'
import { appendFile, mkdir, mkdtemp, open, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { builtPath } from '../support/built.js'
import { type Id, idsOf } from '../support/ids.js'
import { messageNumbers } from '../support/message-stream.js'

const LINES = 3_000_000
const RECORDS = 2_000_000
const LOG_LINES = 2_000_000
const STORED_LINES = 10_000_000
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
  if (status !== 0) throw new Error(`This row needs GNU time and ${command[0]}: ${error ?? stderr}`)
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

/** A web server's line of 170 to 260 bytes. */
function logLineOf(number: number, request: Id): string {
  const time = new Date(1.7e12 + 7 * number).toISOString()
  const client = `10.${(number >> 16) & 255}.${(number >> 8) & 255}.${number & 255}`
  const line = `${time} INFO ${client} "GET /api/orders/${number} HTTP/1.1" 200 request=${request} `
  return line.padEnd(170 + (number % 91), 'Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 ')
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

export const dedupeLogsRow: Row<string> = {
  name: 'dedupe-logs',
  setUp: () =>
    writeInput(LOG_LINES, (numbers) =>
      idsOf('strings', numbers).map((request, at) => logLineOf(numbers[at], request)),
    ),
  contenders: {
    softstate: (folder) => measureDedupe(folder),
    gawk: (folder) => measureCommand(folder, 'gawk', '!seen[$0]++'),
    // By default it compares 64-bit hashes of the lines.
    runiq: (folder) => measureCommand(folder, 'runiq'),
  },
  figures: [
    reading('dedupe, 2,000,000 log lines: time', { metric: 'seconds', unit: 's' }),
    ...Object.entries({ gawk: 3, runiq: 1 }).map(([peer, atLeast]) =>
      advantage(`dedupe, 2,000,000 log lines: speed against ${peer}`, {
        metric: 'seconds',
        peer,
        atLeast,
      }),
    ),
    reading('dedupe, 2,000,000 log lines: peak memory', { metric: 'megabytes', unit: 'MB' }),
  ],
}

/** A second run, on every 1,000th line, shows that the ids were stored. It times their loading. */
async function measureState(folder: string): Promise<Measurement> {
  const state = join(folder, 'state')
  await rm(state, { recursive: true, force: true })
  const { metrics, answer } = await measureDedupe(folder, '--state', state)
  const sample = join(folder, 'sample')
  const again = await measureDedupe(sample, '--state', state)
  if (again.answer !== hash('sha256', '')) throw new Error('A second run passed stored lines')
  return { metrics: { ...metrics, loadingSeconds: again.metrics.seconds }, answer }
}

export const dedupeStateRow: Row<string> = {
  name: 'dedupe-state',
  async setUp() {
    const input = await writeInput(STORED_LINES, (numbers) => idsOf('strings', numbers))
    const { numbers } = messageNumbers(STORED_LINES)
    const sampled = idsOf(
      'strings',
      numbers.filter((_, at) => at % 1000 === 999),
    )
    await mkdir(join(input.context, 'sample'))
    await appendFile(join(input.context, 'sample', 'input'), `${sampled.join('\n')}\n`)
    return input
  },
  contenders: { softstate: measureState, 'in memory': (folder) => measureDedupe(folder) },
  figures: [
    reading('dedupe --state, 10,000,000 lines: time', { metric: 'seconds', unit: 's' }),
    reading('dedupe --state, 10,000,000 lines: the same in memory', {
      metric: 'seconds',
      of: 'in memory',
      unit: 's',
    }),
    {
      label: 'dedupe --state, 10,000,000 lines: time against a run in memory',
      unit: '×',
      atMost: 1.5,
      value: (round) => round.softstate.seconds / round['in memory'].seconds,
    },
    reading('dedupe --state, 10,000,000 lines: loading their ids', {
      metric: 'loadingSeconds',
      unit: 's',
    }),
  ],
}

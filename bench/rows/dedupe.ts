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

export const dedupeRow: Row<string> = {
  name: 'dedupe',
  async setUp() {
    const folder = await mkdtemp(join(tmpdir(), 'softstate-bench-'))
    const { numbers } = messageNumbers(LINES)
    for (let first = 0; first < LINES; first += LINES_PER_WRITE) {
      const lines = idsOf('strings', numbers.subarray(first, first + LINES_PER_WRITE))
      await appendFile(join(folder, 'input'), `${lines.join('\n')}\n`)
    }
    return { context: folder, tearDown: () => rm(folder, { recursive: true }) }
  },
  contenders: {
    softstate: (folder) =>
      measureCommand(folder, process.execPath, builtPath('cli/main.js'), 'dedupe'),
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

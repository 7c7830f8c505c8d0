import { fork } from 'node:child_process'
import { once } from 'node:events'
import { describeMachine, type RowResult } from './results.js'
import type { Measurement, Metrics, Row } from './row.js'

/** Runs the row's contenders in turns, one process at a time. */
export async function runRow(row: Row<unknown>, roundsWanted: number): Promise<RowResult> {
  const names = Object.keys(row.contenders)
  const roundCount = Math.min(roundsWanted, row.maxRounds ?? Infinity)
  const rounds: Record<string, Metrics>[] = []
  const prepared = await row.setUp?.()
  try {
    for (let number = 0; number < roundCount; number++) {
      const round: Record<string, Metrics> = {}
      const answers: Record<string, unknown> = {}
      // Each round starts with another contender, so that none always has the same neighbour.
      for (const turn of names.keys()) {
        const name = names[(number + turn) % names.length]
        const { metrics, answer } = await runContender(row.name, name, prepared?.context)
        round[name] = metrics
        if (answer !== undefined) answers[name] = answer
        const shown = Object.entries(metrics).map(
          ([key, value]) => `${key} ${+value.toPrecision(4)}`,
        )
        console.error(`${row.name} ${number + 1}/${roundCount} ${name}: ${shown.join(', ')}`)
      }
      if (new Set(Object.values(answers)).size > 1) {
        throw new Error(`${row.name}: the answers differ: ${JSON.stringify(answers)}`)
      }
      rounds.push(round)
    }
  } finally {
    await prepared?.tearDown()
  }
  const figures = row.figures.map(({ value, ...figure }) => {
    const values = rounds.map(value).sort((a, b) => a - b)
    if (!values.every(Number.isFinite)) throw new Error(`${figure.label}: a metric is missing`)
    const middle = (values.length - 1) / 2
    const median = (values[Math.floor(middle)] + values[Math.ceil(middle)]) / 2
    return { ...figure, median, lowest: values[0], highest: values[values.length - 1] }
  })
  return { machine: describeMachine(), rounds, figures }
}

async function runContender(row: string, name: string, context: unknown): Promise<Measurement> {
  const child = fork(
    new URL('contender.ts', import.meta.url),
    [row, name, JSON.stringify({ context })],
    {
      execArgv: ['--import', 'tsx', '--expose-gc'],
      // Its output joins the progress on stderr, since stdout is for the table.
      stdio: ['ignore', 2, 2, 'ipc'],
    },
  )
  let measurement: Measurement | undefined
  child.once('message', (message) => {
    measurement = message as Measurement
  })
  const [code, signal] = await once(child, 'close')
  if (measurement === undefined) throw new Error(`${row}: ${name} failed (${signal ?? code})`)
  return measurement
}

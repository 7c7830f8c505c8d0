import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { availableParallelism, cpus, totalmem } from 'node:os'
import type { Figure, Metrics } from './row.js'

export interface FigureResult extends Omit<Figure, 'value'> {
  median: number
  lowest: number
  highest: number
}

export interface RowResult {
  machine: string
  rounds: Record<string, Metrics>[]
  figures: FigureResult[]
}

const RESULTS_FILE = new URL('results.json', import.meta.url)

export function loadResults(): Record<string, RowResult> {
  return existsSync(RESULTS_FILE) ? JSON.parse(readFileSync(RESULTS_FILE, 'utf8')) : {}
}

/** Keeps the other rows' results, so that a full set can be gathered in several runs. */
export function saveResult(name: string, result: RowResult): void {
  writeFileSync(RESULTS_FILE, JSON.stringify({ ...loadResults(), [name]: result }, null, 2))
}

export function describeMachine(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`
  const system = `${process.platform} ${process.arch}`
  return `${cpus()[0].model}, ${availableParallelism()} cores, ${memory}, ${system}, Node ${process.version}`
}

export function meetsGoal({
  median,
  atLeast = -Infinity,
  atMost = Infinity,
}: FigureResult): boolean {
  return median >= atLeast && median <= atMost
}

export function formatValue(value: number, unit = ''): string {
  const digits = value.toLocaleString('en-US', { maximumSignificantDigits: 3 })
  return ['', '×', '%'].includes(unit) ? `${digits}${unit}` : `${digits} ${unit}`
}

export function markdownTable(results: RowResult[]): string {
  const lines = results.flatMap(({ figures, rounds }) =>
    figures.map((figure) => {
      const { label, unit, median, lowest, highest, atLeast, atMost } = figure
      const bound = atLeast ?? atMost
      const goal = bound === undefined ? '' : `${atLeast ? '≥' : '≤'} ${formatValue(bound, unit)}`
      const verdict = goal && (meetsGoal(figure) ? 'met' : '**short**')
      const range = `${formatValue(lowest)}–${formatValue(highest)}`
      return `| ${[label, formatValue(median, unit), range, rounds.length, goal, verdict].join(' | ')} |`
    }),
  )
  const machines = new Set(results.map(({ machine }) => machine))
  return [
    '| Figure | Median | Range | Rounds | Goal | |',
    '|---|--:|--:|--:|--:|---|',
    ...lines,
    '',
    `Machine: ${[...machines].join('; ')}.`,
  ].join('\n')
}

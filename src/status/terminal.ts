import { count } from '../runtime/words.js'
import type { CidReport, Plot, Report, Table, View } from './types.js'

const BARS = '▁▂▃▄▅▆▇█'
const LABEL_WIDTH = 21

/** The status page, as lines of text. */
export function toLines(report: Report, view: View): string[] {
  const { command, subject, verdict, names, figures, plots, tables, details } = view
  const valueWidth = Math.max(...figures.map(({ value }) => value.length))
  return [
    `${verdict.headline}. ${verdict.detail}`,
    ...(verdict.next === undefined ? [] : [`Next: ${verdict.next}`]),
    '',
    row(command, subject),
    ...names.map(([label, value]) => row(label, value)),
    ...figures.map(({ label, value, note }) => row(label, `${value.padEnd(valueWidth)}  ${note}`)),
    ...plots.flatMap(plotLines),
    ...tables.flatMap(tableLines),
    '',
    ...details.map(([label, value]) => row(label, value)),
    row('State', report.stateDir),
    row('Page', report.url),
  ]
}

export function toCidLines({ command, subject }: View, { summary, file }: CidReport): string[] {
  const lines = [summary, `  ${command} ${subject}`]
  return file === undefined ? lines : [...lines, `  in ${file}`]
}

function row(label: string, value = ''): string {
  return `  ${label.padEnd(LABEL_WIDTH)}${value}`
}

function tableLines({ title, columns, rows, note }: Table): string[] {
  const cells = [columns, ...rows.map((each) => each.map(({ value }) => value))]
  const widths = columns.map((_, at) => Math.max(...cells.map((each) => each[at].length)))
  const lines = cells.map((each) => each.map((text, at) => text.padEnd(widths[at])).join('  '))
  return ['', ...[title, ...lines, ...(note ? [note] : [])].map((line) => `  ${line.trimEnd()}`)]
}

function plotLines({ title, from, to, series }: Plot): string[] {
  const peak = Math.max(...series.flatMap(({ values }) => values))
  const bar = (value: number): string =>
    value === 0 ? '·' : BARS[Math.ceil((value / peak) * BARS.length) - 1]
  return [
    '',
    `  ${title} (${from} to ${to})`,
    ...series.map(({ label, values }) => {
      const total = values.reduce((sum, value) => sum + value, 0)
      return `  ${values.map(bar).join('')} ${count(total)} ${label}`
    }),
  ]
}

import { writeFileSync } from 'node:fs'
import { Command } from 'commander'
import '../src/cli/polyfill.js'
import { drawChart } from './chart.js'
import { loadResults, markdownTable, saveResult } from './results.js'
import { rows } from './rows/index.js'
import { runRow } from './run-row.js'

const names = rows.map(({ name }) => name)
const program = new Command('npm run bench --')
  .argument('[rows...]', `names, or their first words (default: all): ${names.join(', ')}`)
  .option('--rounds <n>', 'how many times each contender runs', Number, 5)
  .option('--report', 'run nothing, and print the saved results')
  .option('--chart', 'draw docs/reference/performance.svg from the saved results')
  .parse()
const { rounds, report, chart } = program.opts()

const isNamedBy = (name: string, word: string) => name === word || name.startsWith(`${word}-`)
for (const word of program.args) {
  if (!names.some((name) => isNamedBy(name, word))) {
    program.error(`No row is named ${word}. The rows are: ${names.join(', ')}`, { exitCode: 2 })
  }
}
if (!Number.isInteger(rounds) || rounds < 1) {
  program.error('--rounds must be a whole number above 0', { exitCode: 2 })
}
const chosen = rows.filter(
  ({ name }) => program.args.length === 0 || program.args.some((word) => isNamedBy(name, word)),
)

const failed = new Set<string>()
for (const row of report ? [] : chosen) {
  try {
    saveResult(row.name, await runRow(row, rounds))
  } catch (error) {
    console.error(`${row.name} gave no result:`, error)
    failed.add(row.name)
    process.exitCode = 1
  }
}

const saved = loadResults()
console.log(
  markdownTable(chosen.flatMap(({ name }) => (failed.has(name) ? [] : (saved[name] ?? [])))),
)
if (chart) {
  const figures = names.flatMap((name) => saved[name]?.figures ?? [])
  writeFileSync(new URL('../docs/reference/performance.svg', import.meta.url), drawChart(figures))
}

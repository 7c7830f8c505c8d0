// Two thirds of the core's declarations are reached by no entry point, and each takes a disk block.
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { resolve } from 'node:path'

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'))
const entries = Object.values(exports)
  .filter((file) => file.endsWith('.js'))
  .map((file) => file.replace(/\.js$/, '.d.ts'))
const compiler = resolve(import.meta.dirname, '../node_modules/typescript/bin/tsc')
const flags = ['--ignoreConfig', '--listFilesOnly', '--module', 'nodenext']
const listing = execFileSync(process.execPath, [compiler, ...flags, ...entries], {
  encoding: 'utf8',
})
const reached = new Set(listing.split(/\r?\n/).map((file) => resolve(file)))

for (const name of readdirSync('dist', { recursive: true })) {
  const file = resolve('dist', name)
  if (file.endsWith('.d.ts') && !reached.has(file)) rmSync(file)
}

// Readies the core's build for its tarball. Each of its many small files would take a disk block, so
// the modules are joined, and the declarations that no entry point reaches are left out.
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync, rmSync } from 'node:fs'
import { resolve } from 'node:path'
import { buildSync } from 'esbuild'

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'))
const entryPoints = Object.values(exports).filter((file) => file.endsWith('.js'))

const compiler = resolve(import.meta.dirname, '../node_modules/typescript/bin/tsc')
const flags = ['--ignoreConfig', '--listFilesOnly', '--module', 'nodenext']
const declarations = entryPoints.map((file) => file.replace(/\.js$/, '.d.ts'))
const listing = execFileSync(process.execPath, [compiler, ...flags, ...declarations], {
  encoding: 'utf8',
})
const { metafile } = buildSync({
  entryPoints,
  outdir: 'dist',
  allowOverwrite: true,
  bundle: true,
  splitting: true,
  format: 'esm',
  metafile: true,
})

const kept = [...listing.split(/\r?\n/), ...Object.keys(metafile.outputs)].map((file) =>
  resolve(file),
)
for (const name of readdirSync('dist', { recursive: true })) {
  const file = resolve('dist', name)
  if (/\.(js|ts)$/.test(file) && !kept.includes(file)) rmSync(file)
}

// Writes generated/<name>.ts beside each .proto file under src/.
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'

for (const path of readdirSync('src', { recursive: true })) {
  if (!path.endsWith('.proto')) continue
  const folder = join('src', dirname(path), 'generated')
  execFileSync('protons', [join('src', path), '--output', folder])
  const output = join(folder, `${basename(path, '.proto')}.ts`)
  const notice = `// @ts-nocheck Generated from ${basename(path)}, with unused parameters.\n`
  writeFileSync(output, notice + readFileSync(output, 'utf8'))
}

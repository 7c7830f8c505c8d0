// npm packs only what lies in a package's folder, so the core borrows these while it is packed.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'

const inCore = (name) => new URL(`../packages/core/${name}`, import.meta.url)
const BORROWED = ['CHANGELOG.md', 'docs', 'examples']

for (const name of BORROWED) rmSync(inCore(name), { recursive: true, force: true })
if (process.argv[2] === 'lend') {
  for (const name of BORROWED) {
    cpSync(new URL(`../${name}`, import.meta.url), inCore(name), { recursive: true })
  }
  // The examples are to run where only the core is installed.
  replaceIn('examples', /'softstate(?=['/])/g, "'@softstate/core")
  replaceIn('docs/messages', /node_modules\/softstate\//g, 'node_modules/@softstate/core/')
}

function replaceIn(folder, pattern, replacement) {
  for (const name of readdirSync(inCore(folder))) {
    const file = inCore(`${folder}/${name}`)
    writeFileSync(file, readFileSync(file, 'utf8').replace(pattern, replacement))
  }
}

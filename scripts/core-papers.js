// npm packs only what lies in a package's folder, so the core borrows these while it is packed.
import { cpSync, rmSync } from 'node:fs'

for (const name of ['CHANGELOG.md', 'docs']) {
  const borrowed = new URL(`../packages/core/${name}`, import.meta.url)
  rmSync(borrowed, { recursive: true, force: true })
  if (process.argv[2] === 'lend') {
    cpSync(new URL(`../${name}`, import.meta.url), borrowed, { recursive: true })
  }
}

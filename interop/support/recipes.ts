import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { transformSync } from 'esbuild'
import { onTestFinished } from 'vitest'
import { Cli } from '../../test/support/cli.js'
import { ROOT } from './project.js'

/** Runs the first example under a heading of docs/files/reachability.md, between two pieces of code. */
export function runRecipe(heading, { within }, { before = '', after = '' }) {
  const page = readFileSync(join(ROOT, 'docs/files/reachability.md'), 'utf8')
  const [, recipe] = page.slice(page.indexOf(`## ${heading}`)).match(/```ts\n([\s\S]*?)```/)
  const { code } = transformSync(recipe, { loader: 'ts' })
  // Inside interop/, where Helia and the root's packages both resolve.
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  const script = join(folder, 'recipe.mjs')
  const built = code.replace('softstate/libp2p', join(ROOT, 'dist/net/index.js'))
  writeFileSync(script, [`import '${ROOT}/dist/cli/polyfill.js'`, before, built, after].join('\n'))
  const program = new Cli([], { within, script })
  onTestFinished(async () => {
    await program.stop('SIGKILL')
    rmSync(folder, { recursive: true })
  })
  return program
}

import { readdirSync, readFileSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { defineConfig } from 'vitest/config'
import { coreSourceAliases } from './test/support/core-source.js'

/** A file that replaces a module, or changes or measures its process, needs a process of its own. */
const USES_PROCESS =
  /vi\.(mock|doMock)\(|syncBuiltinESMExports|liveBytes|getTimerCount|PGlite|process\.(chdir|umask|memoryUsage|getActiveResourcesInfo)/

const files = readdirSync(new URL('test', import.meta.url), { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.test.ts'))
  .map((file) => `test/${file}`)
const long = files.filter((file) => file.endsWith('.long.test.ts'))
const quick = files.filter((file) => !long.includes(file))
const isolated = quick.filter((file) =>
  USES_PROCESS.test(readFileSync(new URL(file, import.meta.url), 'utf8')),
)
const shared = quick.filter((file) => !isolated.includes(file))

export default defineConfig({
  resolve: { alias: coreSourceAliases },
  test: {
    setupFiles: ['src/cli/polyfill.ts', 'test/support/between-files.ts'],
    // Many tests fail a send on purpose.
    execArgv: ['--disable-warning=SoftstateWarning'],
    // More than a small machine has cores, since many tests wait for a node or a process.
    maxWorkers: Math.max(5, availableParallelism() - 1),
    // Generous, because many tests start real nodes and no test measures speed.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 20_000 } },
    projects: [
      { extends: true, test: { name: 'isolated', include: isolated } },
      // Loading and compiling libp2p anew would cost most of these files more than their tests do.
      { extends: true, test: { name: 'shared', include: shared, isolate: false } },
      { extends: true, test: { name: 'long', include: long, testTimeout: 300_000 } },
    ],
  },
})

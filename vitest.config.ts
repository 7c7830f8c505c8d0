import { availableParallelism } from 'node:os'
import { defineConfig } from 'vitest/config'
import { coreSourceAliases } from './test/support/core-source.js'

export default defineConfig({
  resolve: { alias: coreSourceAliases },
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['src/cli/polyfill.ts'],
    // More than a small machine has cores, since many tests wait for a node or a process.
    maxWorkers: Math.max(5, availableParallelism() - 1),
    // Generous, because many tests start real nodes and no test measures speed.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
})

import { defineConfig } from 'vitest/config'
import { coreSourceAliases } from './test/support/core-source.js'

export default defineConfig({
  resolve: { alias: coreSourceAliases },
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['src/cli/polyfill.ts'],
    // Generous, because many tests start real nodes and no test measures speed.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
})

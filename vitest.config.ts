import { defineConfig } from 'vitest/config'

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['src/cli/polyfill.ts'],
    // Generous, because many tests start real nodes and no test measures speed.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
})

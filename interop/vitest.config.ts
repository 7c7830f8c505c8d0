import { defaultExclude, defineConfig } from 'vitest/config'

const NEEDS_NODE_24 = '**/*.node24.test.ts'

export default defineConfig({
  test: {
    // Each file starts daemons of its own.
    fileParallelism: false,
    setupFiles: ['../src/cli/polyfill.ts'],
    testTimeout: 180_000,
    hookTimeout: 180_000,
    projects: [
      { extends: true, test: { name: 'default', exclude: [...defaultExclude, NEEDS_NODE_24] } },
      { extends: true, test: { name: 'node24', include: [NEEDS_NODE_24] } },
    ],
  },
})

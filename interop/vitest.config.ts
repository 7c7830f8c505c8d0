import { defaultExclude, defineConfig } from 'vitest/config'
import { coreSourceAliases } from '../test/support/core-source.js'

const NEEDS_NODE_24 = '**/*.node24.test.ts'

export default defineConfig({
  resolve: { alias: coreSourceAliases },
  test: {
    // Each file starts daemons of its own, and mostly waits for them.
    maxWorkers: 3,
    // Many tests fail a send on purpose.
    execArgv: ['--disable-warning=SoftstateWarning'],
    setupFiles: ['../src/cli/polyfill.ts'],
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 20_000 } },
    projects: [
      { extends: true, test: { name: 'default', exclude: [...defaultExclude, NEEDS_NODE_24] } },
      { extends: true, test: { name: 'node24', include: [NEEDS_NODE_24] } },
    ],
  },
})

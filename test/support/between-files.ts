import { afterAll, vi } from 'vitest'

// The next file may run in this process. It gets the packages as they are, and the source anew.
afterAll(() => {
  vi.useRealTimers()
  vi.unstubAllEnvs()
  vi.unstubAllGlobals()
  vi.resetModules()
})

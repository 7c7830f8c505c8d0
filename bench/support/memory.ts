import { setImmediate } from 'node:timers/promises'

/** The heap and the typed arrays that survive a full collection. */
export async function liveBytes(): Promise<number> {
  // Typed arrays are freed in the background, and counted as freed only by the next collection.
  for (let pass = 0; pass < 2; pass++) {
    await setImmediate()
    ;(gc as () => void)()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

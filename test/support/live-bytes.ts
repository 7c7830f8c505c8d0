import { setImmediate } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'

setFlagsFromString('--expose-gc')
const collectGarbage: () => void = runInNewContext('gc')

/** The heap and the typed arrays that survive a full collection. */
export async function liveBytes(): Promise<number> {
  // Typed arrays are freed in the background, and counted as freed only by the next collection.
  for (let pass = 0; pass < 2; pass++) {
    await setImmediate()
    collectGarbage()
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

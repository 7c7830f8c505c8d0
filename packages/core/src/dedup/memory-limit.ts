const MOST_BYTES = 2 ** 30
/** The rest is for the program, and for the copies that a set makes as it grows. */
const SHARE = 1 / 3

let limit: number | undefined

/** 1 GiB, or a third of what the process is known to have if that is less. Read once. */
export function defaultMemoryLimit(): number {
  limit ??= Math.min(MOST_BYTES, Math.floor(SHARE * knownMemory()))
  return limit
}

function knownMemory(): number {
  const { process } = globalThis as { process?: Partial<NodeJS.Process> }
  // With no container limit this is 0 or close to 2^64.
  const allowed = process?.constrainedMemory?.() ?? 0
  if (allowed > 0 && allowed < Number.MAX_SAFE_INTEGER) return allowed
  // Elsewhere the figure leaves out the caches that the system would give up.
  return (process?.platform === 'linux' && process.availableMemory?.()) || Infinity
}

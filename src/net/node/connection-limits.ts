import { readFileSync } from 'node:fs'

/** Peers, with those still shaking hands, must leave descriptors for the files and the state. */
export function connectionLimits(): {
  maxConnections: number
  maxIncomingPendingConnections: number
} {
  const descriptors = descriptorLimit()
  return {
    maxConnections: Math.min(300, Math.floor(descriptors / 2)),
    maxIncomingPendingConnections: Math.min(100, Math.floor(descriptors / 8)),
  }
}

/** What `ulimit -n` allows. Node has no call for it, so it is known only where there is a /proc. */
function descriptorLimit(): number {
  try {
    const limits = readFileSync('/proc/self/limits', 'utf8')
    return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity)
  } catch {
    return Infinity
  }
}

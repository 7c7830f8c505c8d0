import type { NameRecord } from '../../net/names/record.js'
import type { NameTarget } from '../../net/names/target.js'
import { watchName } from '../../net/names/watch.js'
import type { DhtNode } from '../../net/node/node.js'

/** Two polls, and their lookups. */
const FRESH_FOR_MS = 150_000

interface NameFollowerInit {
  node: DhtNode
  target: NameTarget
  signal: AbortSignal
  /** Each valid record that is heard, with repeats and older ones. It may throw to refuse one. */
  onRecord(record: NameRecord): void
  /** The name gives no usable record. Not again for the same reason, until a record was heard. */
  onProblem(error: Error): void
}

export interface NameLink {
  /** `'direct'`: the share is connected. `'dht'`: it is not, and DHT servers give its name's record. */
  link: 'direct' | 'dht' | 'none'
  lastHeardAtMs: number | undefined
  /** Why the name cannot be looked up now. */
  problem: string | undefined
}

/** Hears a name's records from its share and from the DHT, and knows whether it would hear the next. */
export function nameFollower(init: NameFollowerInit): { run(): Promise<void>; status(): NameLink } {
  const { node, target, signal } = init
  let heard: { atMs: number; freshUntilMs: number; wasOwner: boolean } | undefined
  let problem: string | undefined

  function onProblem(error: Error): void {
    if (error.message !== problem) init.onProblem(error)
    problem = error.message
  }

  function onHeard(record: NameRecord, from: 'owner' | 'servers'): void {
    try {
      init.onRecord(record)
      const wasOwner = from === 'owner' || heard?.wasOwner === true
      heard = { atMs: Date.now(), freshUntilMs: performance.now() + FRESH_FOR_MS, wasOwner }
      problem = undefined
    } catch (error) {
      onProblem(error as Error)
    }
  }

  function link(): NameLink['link'] {
    if (heard === undefined) return 'none'
    // A relayed connection without limits carries the records as well as a direct one.
    const isDirect = node.getConnections(target.name).some(({ limits }) => limits === undefined)
    if (heard.wasOwner && isDirect) return 'direct'
    const isFresh = problem === undefined && performance.now() < heard.freshUntilMs
    return isFresh && node.getPeers().length > 0 ? 'dht' : 'none'
  }

  return {
    run: () => watchName(node, target, { signal, onHeard, onProblem }),
    status: () => ({ link: link(), lastHeardAtMs: heard?.atMs, problem }),
  }
}

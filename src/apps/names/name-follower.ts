import type { NameRecord } from '../../net/names/record.js'
import type { NameTarget } from '../../net/names/target.js'
import { watchName } from '../../net/names/watch.js'
import type { DhtNode } from '../../net/node/node.js'

/** Two polls, and their lookups. */
const FRESH_FOR_MS = 150_000

export interface NameFollowerInit {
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
export class NameFollower {
  readonly #init: NameFollowerInit
  #heard: { atMs: number; freshUntilMs: number; wasOwner: boolean } | undefined
  #problem: string | undefined

  constructor(init: NameFollowerInit) {
    this.#init = init
  }

  /** Until the abort. */
  run(): Promise<void> {
    const { node, target, signal, onRecord } = this.#init
    return watchName(node, target, {
      signal,
      onHeard: (record, from) => {
        try {
          onRecord(record)
        } catch (error) {
          return this.#report(error as Error)
        }
        const wasOwner = from === 'owner' || this.#heard?.wasOwner === true
        this.#heard = { atMs: Date.now(), freshUntilMs: performance.now() + FRESH_FOR_MS, wasOwner }
        this.#problem = undefined
      },
      onProblem: (error) => this.#report(error),
    })
  }

  status(): NameLink {
    return { link: this.#link(), lastHeardAtMs: this.#heard?.atMs, problem: this.#problem }
  }

  #link(): NameLink['link'] {
    const { node, target } = this.#init
    if (this.#heard === undefined) return 'none'
    const isDirect = node.getConnections(target.name).some(({ direct }) => direct)
    if (this.#heard.wasOwner && isDirect) return 'direct'
    const isFresh = this.#problem === undefined && performance.now() < this.#heard.freshUntilMs
    return isFresh && node.getPeers().length > 0 ? 'dht' : 'none'
  }

  #report(error: Error): void {
    if (error.message !== this.#problem) this.#init.onProblem(error)
    this.#problem = error.message
  }
}

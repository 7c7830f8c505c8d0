import { createHash } from 'node:crypto'
import type { BlockId } from '../unixfs/block.js'

const MIB = 1024 * 1024
/** A block costs its sender about as much as this many bytes more. */
const BLOCK_COST_BYTES = 16 * 1024
/** Less than this is not worth the extra hop. */
const LEAST_SHARED_BYTES = 2 * MIB
/** The pace of the sources is not judged from less. */
const LEAST_MEASURED_BYTES = MIB
const PACE_PERIOD_MS = 2_000
/** A fellow may fall behind by `ms`, and by the time that the sources need for `bytes`. */
const PATIENCE = { ms: 1_000, bytes: 2 * MIB, mostMs: 30_000 }
/** A longer time between two looks was this node's own delay. */
const LONGEST_STEP_MS = 150
const PASSED_OVER_MS = 10_000

/** The fellow that a block is to come from. */
export interface Route {
  peer: string
  /** It will fetch the block if it lacks it, so it is waited for. */
  isAwaited: boolean
}

interface Fellow {
  seed: number
  /** Whether it began earlier, and so has this node's share. One block of that is asked for first. */
  isAhead: 'unknown' | 'asked' | 'yes' | 'no'
  /** The time for which it left the sources idle, less what its blocks would have taken them. */
  behindMs: number
  passedOverUntilMs?: number
}

/**
 * Shares a download among *fellows*: nodes that fetch the same blocks and serve them. Every other
 * holder is a *source*. All rank the fellows alike for each block. The first in rank fetches it from
 * a source, and the others wait for that one. Nobody waits for a lower rank, so there is no circle,
 * even where two nodes know different fellows. One that falls behind is passed over for the next.
 */
export class Swarm {
  /** Counts the changes of what `routeOf` gives. */
  changes = 0
  readonly #fellows = new Map<string, Fellow>()
  #ownSeed = 0
  #isShared = false
  #timedAtMs = 0
  #owingFellows = 0
  /** Of the sources, in this download. `busyMs` and `bytes` fade over `PACE_PERIOD_MS` of work. */
  #pace = { busyMs: 0, bytes: 0, allBytes: 0 }

  get size(): number {
    return this.#fellows.size
  }

  get isShared(): boolean {
    return this.#isShared
  }

  has(peer: string): boolean {
    return this.#fellows.has(peer)
  }

  /** @param self This node, as its fellows know it. */
  join(self: string): void {
    this.#ownSeed = seedOf(self)
  }

  add(peer: string): void {
    if (this.has(peer)) return
    this.#fellows.set(peer, { seed: seedOf(peer), isAhead: 'unknown', behindMs: 0 })
    this.changes++
  }

  remove(peer: string): void {
    if (this.#fellows.delete(peer)) this.changes++
  }

  /** Once it is shared, a download stays so until nothing is wanted. */
  noteWanted(blocks: number, bytes: number): void {
    const isLarge = bytes + blocks * BLOCK_COST_BYTES >= LEAST_SHARED_BYTES
    const isShared = blocks > 0 && (this.#isShared || (isLarge && this.size > 0))
    if (isShared === this.#isShared) return
    this.#isShared = isShared
    this.#pace = { busyMs: 0, bytes: 0, allBytes: 0 }
    for (const fellow of this.#fellows.values()) {
      fellow.isAhead = 'unknown'
      fellow.behindMs = 0
    }
    this.changes++
  }

  /** The higher, the likelier that the block is this node's share, whoever its fellows are. */
  ownRankOf(id: BlockId): number {
    return rankOf(numberOf(id), this.#ownSeed)
  }

  /** Undefined if it is for this node to fetch the block from a source. */
  routeOf(id: BlockId): Route | undefined {
    if (!this.#isShared) return undefined
    const block = numberOf(id)
    const ownRank = rankOf(block, this.#ownSeed)
    let [route, highest]: [Route | undefined, number] = [undefined, -1]
    for (const [peer, { seed, isAhead, passedOverUntilMs }] of this.#fellows) {
      const rank = rankOf(block, seed)
      if (rank <= highest || passedOverUntilMs !== undefined) continue
      const isAwaited = rank > ownRank
      // The next in rank had this node's share before it came.
      const mayBeAhead = isAhead === 'unknown' || isAhead === 'yes'
      if (!isAwaited && !mayBeAhead) continue
      route = { peer, isAwaited }
      highest = rank
    }
    return route
  }

  delivered(peer: string, blockBytes: number): void {
    const [fellow, bytes] = [this.#fellows.get(peer), blockBytes + BLOCK_COST_BYTES]
    if (fellow) {
      // None is behind while they match the sources together, and neither is one that does its part.
      const savedMs = this.#sourceMsFor(bytes) ?? PATIENCE.ms
      for (const each of this.#fellows.values()) {
        const times = each === fellow ? Math.max(1, this.#owingFellows) : 1
        each.behindMs = Math.max(0, each.behindMs - savedMs * times)
      }
      return
    }
    this.#pace.bytes += bytes
    this.#pace.allBytes += bytes
  }

  /** What happened to a want for a block of this node's own share. */
  noteAhead(peer: string, news: 'asked' | 'yes' | 'no'): void {
    const fellow = this.#fellows.get(peer)
    if (!fellow || fellow.isAhead === news || fellow.isAhead === 'no') return
    if (news === 'asked' && fellow.isAhead === 'yes') return
    fellow.isAhead = news
    this.changes++
  }

  /**
   * Counts the time since the last call, and returns the fellows that are passed over from now on.
   *
   * @param owing The holders that were at work on blocks during that time.
   */
  advance(nowMs: number, owing: readonly string[]): string[] {
    const passedMs = nowMs - this.#timedAtMs
    this.#timedAtMs = nowMs
    for (const fellow of this.#fellows.values()) {
      if (nowMs < (fellow.passedOverUntilMs ?? Infinity)) continue
      fellow.passedOverUntilMs = undefined
      this.changes++
    }
    if (!this.#isShared) return []
    const awaited = owing.filter((peer) => this.has(peer))
    this.#owingFellows = awaited.length
    if (awaited.length === owing.length)
      return awaited.filter((peer) => this.#fallBehind(peer, passedMs))
    const fading = Math.exp(-passedMs / PACE_PERIOD_MS)
    this.#pace.busyMs = this.#pace.busyMs * fading + PACE_PERIOD_MS * (1 - fading)
    this.#pace.bytes *= fading
    return []
  }

  /** True if that was too far. */
  #fallBehind(peer: string, byMs: number): boolean {
    const fellow = this.#fellows.get(peer) as Fellow
    if (fellow.passedOverUntilMs !== undefined) return false
    fellow.behindMs += Math.min(byMs, LONGEST_STEP_MS)
    const patienceMs = PATIENCE.ms + (this.#sourceMsFor(PATIENCE.bytes) ?? 0)
    if (fellow.behindMs < Math.min(patienceMs, PATIENCE.mostMs)) return false
    fellow.behindMs = 0
    fellow.passedOverUntilMs = this.#timedAtMs + PASSED_OVER_MS
    this.changes++
    return true
  }

  #sourceMsFor(bytes: number): number | undefined {
    const { allBytes, busyMs, bytes: recentBytes } = this.#pace
    return allBytes < LEAST_MEASURED_BYTES ? undefined : (bytes * busyMs) / (recentBytes + 1)
  }
}

const numberOf = (id: BlockId): number => Number.parseInt(id.slice(-8), 16)

const seedOf = (peer: string): number => createHash('sha256').update(peer).digest().readUInt32BE()

/** Rendezvous hashing: a fellow that comes or goes moves only its own share. */
function rankOf(block: number, seed: number): number {
  const mixed = Math.imul(block ^ seed, 0x9e37_79b1)
  return Math.imul(mixed ^ (mixed >>> 15), 0x85eb_ca6b) >>> 0
}

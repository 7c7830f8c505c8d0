import { Backoff } from '../../runtime/loop.js'
import { recent } from '../../runtime/recent.js'
import type { Place } from '../patch/patcher.js'
import type { BlockId, Link } from '../unixfs/block.js'
import { type Route, Swarm } from './swarm.js'
import type { WantEntry } from './wire.js'

const MIB = 1024 * 1024
/** A holder is asked for this much, and for as much again as it sent in about the last second. */
const LEAST_WINDOW_BYTES = 2 * MIB
const LARGEST_WINDOW_BYTES = 32 * MIB
const RATE_PERIOD_MS = 1_000
/** Kubo drops what is past 1,024. */
const MOST_WANTS_AT_HOLDER = 512
/** An idle holder is also asked for what another has owed for this long. */
const OVERTAKE_AFTER_MS = 1_000
/** What a holder owes goes to others once it has sent not one byte for this long. */
const SILENCE_MS = 5_000
/** With no other to ask it gets this long, since a cancel makes it drop the work that it has begun. */
const LONGEST_SILENCE_MS = 45_000
const FIRST_RETRY_MS = 1_000
const LONGEST_RETRY_MS = 15_000
const MOST_ACTIVE_REQUESTS = 4_096
const MOST_MISSING_REQUESTS = 100_000
/** From this many to twice as many ended wants are remembered, to tell a late block from a false one. */
const RECENT_WANTS = 8_192
/** Cancelled wants are remembered apart: a slow holder's answers come long after many others ended. */
const CANCELLED_WANTS = 32_768
/** Once a cancelled want is forgotten, any block may be its answer for this long. */
const LATEST_ANSWER_MS = 600_000

/** Who says that it lacks every wanted block: the name's owner, or else each of the holders. */
export type Denial = 'by-owner' | 'by-all'

export interface BlockRequest {
  link: Link
  /** About how large the block is. */
  bytes: number
  /** What it belongs to, for the report that it is missing. */
  path: string
  /** Given, the block may be patched. */
  place?: Place
  /** Gets the verified block, which is valid only during the call. It must not throw. */
  onBlock(block: Uint8Array): void
}

interface Want {
  /** Counts up. */
  number: number
  /** This node's, for a want that was made during the meeting. */
  rank: number
  requests: BlockRequest[]
  link: Link
  bytes: number
  askedAtMs: number
  askedOf: Holder[]
  /** Those that are not asked until the next retry. */
  lackedBy: Holder[]
  /** Those that have said that they lack it. */
  deniedBy: Holder[]
  /** The swarm's answer, as of that count of its changes. */
  route?: Route
  routedAt: number
  /** The fellow that owes it by its route. */
  routedTo?: Holder
}

interface Holder {
  peer: string
  owed: Set<Want>
  owedBytes: number
  /** What it has sent, fading over `RATE_PERIOD_MS`. */
  recentBytes: number
  heardAtMs: number
  deliveredAtMs: number
  /** It let others overtake it, and has sent nothing since. It is asked last. */
  isSlow: boolean
  /** Only the last entry for a block: in one message, Kubo lets a cancel outrank a later want. */
  unsent: Map<BlockId, WantEntry>
}

/**
 * Decides which holder is asked for which block. It does no I/O and owns no timer. A want is
 * queued, then owed by one holder or more, or else missing: every holder lacks it, for now.
 * Before it is queued it may be *diverted*: left to someone who tries to make the block otherwise.
 */
export class Dispatcher {
  readonly #now: () => number
  readonly #divert: (request: BlockRequest) => boolean
  readonly #holders = new Map<string, Holder>()
  readonly #swarm = new Swarm()
  /** The holders that owed blocks after the last `dispatch`, but for slow sources and patching fellows. */
  #owing: string[] = []
  readonly #wants = new Map<BlockId, Want>()
  readonly #diverted = new Set<Want>()
  #queued = new Set<Want>()
  #isQueueMixed = false
  #isMeeting = false
  readonly #missing = new Set<Want>()
  readonly #recent = recent<BlockId, true>(RECENT_WANTS)
  readonly #cancelled = recent<BlockId, true>(CANCELLED_WANTS, {
    onEviction: () => (this.#forgotAtMs = this.#now()),
  })
  #forgotAtMs = Number.NEGATIVE_INFINITY
  #wantedBytes = 0
  #requests = 0
  #missingRequests = 0
  #turn = 0
  #wantCount = 0
  #tickedAtMs: number
  readonly #retries = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS)
  /** When the missing blocks are asked for again. */
  #retryAtMs = 0

  /** @param divert After true, it owes a later call of `made` or `takeBack`. */
  constructor(now: () => number, divert: (request: BlockRequest) => boolean = () => false) {
    this.#now = now
    this.#divert = divert
    this.#tickedAtMs = now()
  }

  /** Missing blocks take no room, so that they do not keep the others from being fetched. */
  get room(): number {
    const active = this.#requests - Math.min(this.#missingRequests, MOST_MISSING_REQUESTS)
    return MOST_ACTIVE_REQUESTS - active
  }

  get wanted(): number {
    return this.#wants.size
  }

  get fellows(): number {
    return this.#swarm.size
  }

  /** The requests for blocks that no holder has, or else for all that are wanted. Oldest first. */
  *outstanding(): Generator<BlockRequest> {
    for (const want of this.#missing.size > 0 ? this.#missing : this.#wants.values()) {
      yield* want.requests
    }
  }

  get missing(): number {
    return this.#missing.size
  }

  /** Silence is no denial. But where the owner denies, a holder that is slow is not waited for. */
  denial(owner = ''): Denial | undefined {
    const origin = this.#holders.get(owner)
    const asked = [...this.#holders.values()].filter(
      (holder) => !origin || holder === origin || !holder.isSlow,
    )
    if (asked.length === 0 || this.#wants.size === 0) return undefined
    for (const { deniedBy } of this.#wants.values()) {
      if (!asked.every((holder) => deniedBy.includes(holder))) return undefined
    }
    return origin ? 'by-owner' : 'by-all'
  }

  request(request: BlockRequest): void {
    const { link, bytes } = request
    let want = this.#wants.get(link.id)
    if (want === undefined) {
      want = {
        number: this.#wantCount++,
        rank: this.#isMeeting ? this.#swarm.ownRankOf(link.id) : 0,
        requests: [],
        link,
        bytes,
        askedAtMs: 0,
        askedOf: [],
        lackedBy: [],
        deniedBy: [],
        routedAt: -1,
      }
      this.#wantedBytes += bytes
      this.#wants.set(link.id, want)
      this.#begin(want, request)
      this.#isQueueMixed ||= this.#isMeeting
    }
    want.requests.push(request)
    this.#requests++
    if (this.#missing.has(want)) this.#missingRequests++
  }

  /** The block is no longer asked for once its last request is cancelled. */
  cancel(request: BlockRequest): void {
    const want = this.#wants.get(request.link.id)
    if (!want?.requests.includes(request)) return
    want.requests = want.requests.filter((each) => each !== request)
    this.#requests--
    if (this.#missing.has(want)) this.#missingRequests--
    if (want.requests.length === 0) this.#end(want)
  }

  isMissing(id: BlockId): boolean {
    return this.#missing.has(this.#wants.get(id) as Want)
  }

  isDiverted(id: BlockId): boolean {
    return this.#diverted.has(this.#wants.get(id) as Want)
  }

  /** Whether it is another's share, so that this node would wait for that fellow. */
  isDueFromFellow(id: BlockId): boolean {
    const want = this.#wants.get(id)
    return want !== undefined && this.#routeOf(want)?.isAwaited === true
  }

  /** Hands a verified block that came from no holder to those that asked for it. */
  made(id: BlockId, block: Uint8Array): void {
    const want = this.#wants.get(id)
    if (want === undefined) return
    this.#end(want)
    for (const request of want.requests) request.onBlock(block)
  }

  /** Queues a diverted want. With `isDenied`, every holder has just said that it lacks the block. */
  takeBack(id: BlockId, isDenied: boolean): void {
    const want = this.#wants.get(id) as Want
    if (!this.#diverted.delete(want)) return
    if (isDenied) {
      want.lackedBy = [...this.#holders.values()]
      want.deniedBy = [...this.#holders.values()]
    }
    this.#queued.add(want)
    this.#isQueueMixed ||= this.#isMeeting
  }

  cancelAll(): void {
    for (const want of this.#wants.values()) this.#end(want)
  }

  addHolder(peer: string): void {
    this.#holders.set(peer, {
      peer,
      owed: new Set(),
      owedBytes: 0,
      recentBytes: 0,
      heardAtMs: this.#now(),
      deliveredAtMs: this.#now(),
      isSlow: false,
      unsent: new Map(),
    })
    this.#requeueMissing()
  }

  /**
   * Until `endMeeting`, it begins with the blocks that are likeliest to be its share, so that little
   * is fetched twice before the fellows know each other. `self` is this node's id.
   */
  beginMeeting(self: string): void {
    this.#swarm.join(self)
    this.#isMeeting = true
  }

  endMeeting(): void {
    this.#isQueueMixed ||= this.#isMeeting
    this.#isMeeting = false
  }

  /** That holder fetches the same blocks. What it is first in rank for is no longer asked of a source. */
  makeFellow(peer: string): void {
    this.#swarm.add(peer)
    this.#swarm.noteWanted(this.#wants.size, this.#wantedBytes)
    for (const source of this.#sources()) {
      for (const want of source.owed) {
        const route = this.#routeOf(want)
        if (route?.peer !== peer || !route.isAwaited) continue
        this.#cancel(want, source)
        this.#requeue(want)
      }
    }
  }

  removeHolder(peer: string): void {
    this.#swarm.remove(peer)
    const holder = this.#holders.get(peer)
    this.#holders.delete(peer)
    for (const want of holder?.owed ?? []) this.#giveBack(want, holder as Holder)
    for (const want of this.#wants.values()) {
      want.lackedBy = want.lackedBy.filter((each) => each !== holder)
      want.deniedBy = want.deniedBy.filter((each) => each !== holder)
    }
    if (this.#sources().length === 0)
      for (const each of this.#holders.keys()) this.#recallRouted(each)
  }

  /** The source that has been of no use for longest, if that is `forMs` or more. */
  idlest(forMs: number): string | undefined {
    const [first] = this.#sources().sort((a, b) => a.deliveredAtMs - b.deliveredAtMs)
    return first && this.#now() - first.deliveredAtMs >= forMs ? first.peer : undefined
  }

  heard(peer: string): void {
    const holder = this.#holders.get(peer)
    if (holder) holder.heardAtMs = this.#now()
  }

  /** Hands a block to those that asked for it. One that nobody asked for is `false`. */
  delivered(peer: string, id: BlockId, block: Uint8Array): 'wanted' | 'late' | 'false' {
    const want = this.#wants.get(id)
    if (want === undefined) return this.#mayBeLate(id) ? 'late' : 'false'
    const holder = this.#holders.get(peer)
    if (holder) {
      holder.recentBytes += block.length
      holder.deliveredAtMs = this.#now()
      holder.isSlow = false
      this.#swarm.delivered(peer, block.length)
      if (want.routedTo === holder && !want.route?.isAwaited) this.#swarm.noteAhead(peer, 'yes')
      this.#release(want, holder)
    }
    for (const other of want.askedOf) other.isSlow ||= other.deliveredAtMs < want.askedAtMs
    this.#end(want)
    for (const request of want.requests) request.onBlock(block)
    return 'wanted'
  }

  lacks(peer: string, id: BlockId): void {
    const [holder, want] = [this.#holders.get(peer), this.#wants.get(id)]
    if (!holder || !want || !holder.owed.has(want)) return
    this.#swarm.noteAhead(peer, 'no')
    if (!want.deniedBy.includes(holder)) want.deniedBy.push(holder)
    this.#giveBack(want, holder)
  }

  /** Call it several times a second. */
  tick(): void {
    const nowMs = this.#now()
    const fading = Math.exp((this.#tickedAtMs - nowMs) / RATE_PERIOD_MS)
    this.#tickedAtMs = nowMs
    const holders = [...this.#holders.values()]
    for (const holder of holders) {
      holder.recentBytes *= fading
      if (holder.owed.size === 0 || nowMs - holder.heardAtMs < SILENCE_MS) continue
      const isGivenUp = nowMs - holder.heardAtMs >= LONGEST_SILENCE_MS
      for (const want of holder.owed) {
        // A fellow is silent for as long as its own source takes, which the swarm judges.
        if (want.routedTo === holder) continue
        holder.isSlow = true
        const isUntried = (other: Holder) => !want.lackedBy.includes(other) && !other.owed.has(want)
        if (isGivenUp || holders.some(isUntried)) this.#giveBack(want, holder)
      }
    }
    if (this.#missing.size === 0 || nowMs < this.#retryAtMs) return
    // A holder may be fetching the same content itself.
    for (const want of this.#missing) want.lackedBy = []
    this.#requeueMissing()
  }

  /** Shares out the queued wants, and returns what to send to each holder that is not busy. */
  dispatch(
    isBusy?: (peer: string) => boolean | undefined,
  ): Array<[peer: string, entries: WantEntry[]]> {
    const holders = [...this.#holders.values()]
    for (const peer of this.#swarm.advance(this.#now(), this.#owing)) this.#recallRouted(peer)
    this.#swarm.noteWanted(this.#wants.size, this.#wantedBytes)
    this.#shareOut(holders)
    for (const holder of holders) if (holder.owed.size === 0) this.#overtake(holder, holders)
    // While this node is still patching, so are its fellows, and none is behind.
    const isPatching = this.#diverted.size > 0
    this.#owing = holders
      .filter(
        ({ peer, owed, isSlow }) => owed.size > 0 && !(this.#swarm.has(peer) ? isPatching : isSlow),
      )
      .map(({ peer }) => peer)
    const messages: Array<[string, WantEntry[]]> = []
    for (const [peer, { unsent }] of this.#holders) {
      if (unsent.size === 0 || isBusy?.(peer)) continue
      messages.push([peer, [...unsent.values()]])
      unsent.clear()
    }
    return messages
  }

  #begin(want: Want, request: BlockRequest): void {
    if (this.#divert(request)) this.#diverted.add(want)
    else this.#queued.add(want)
  }

  #mayBeLate(id: BlockId): boolean {
    const hasForgotten = this.#now() - this.#forgotAtMs < LATEST_ANSWER_MS
    return hasForgotten || this.#recent.has(id) || this.#cancelled.has(id)
  }

  #shareOut(holders: Holder[]): void {
    // Waiting for a quarter of the window to be free makes for fewer and fuller messages.
    const open = new Set(holders.filter((holder) => loadOf(holder) <= 0.75))
    // A block has only one route, so a small window there would keep nothing for other holders.
    const routable = new Set(holders.filter((holder) => this.#takesRouted(holder, 0.75)))
    const hasSource = this.#sources().length > 0
    for (const want of this.#inOrder()) {
      if (open.size === 0 && routable.size === 0) return
      // With no source to step in, nobody is waited for.
      const route = hasSource ? this.#routeOf(want) : undefined
      const fellow = route && this.#holders.get(route.peer)
      const best = fellow ?? this.#choose(want, holders, open)
      if (best === undefined) continue
      // The fellow may be waiting for this node's share, so that must not wait for room there.
      if (route && !(route.isAwaited ? routable.has(best) : this.#takesRouted(best, 1.5))) continue
      this.#queued.delete(want)
      this.#ask(want, best, route)
      if (loadOf(best) >= 1) open.delete(best)
      if (!this.#takesRouted(best, 1)) routable.delete(best)
    }
  }

  #takesRouted(holder: Holder, belowLoad: number): boolean {
    const isFellow = this.#swarm.isShared && this.#swarm.has(holder.peer)
    return isFellow && loadOf(holder, LARGEST_WINDOW_BYTES) < belowLoad
  }

  /** Fellows wait for this node's share in the order of the requests, so it is fetched in that order. */
  #inOrder(): Set<Want> {
    if (this.#isQueueMixed && (this.#isMeeting || this.#swarm.isShared)) {
      const order = (a: Want, b: Want) => (this.#isMeeting ? b.rank - a.rank : a.number - b.number)
      this.#queued = new Set([...this.#queued].sort(order))
      this.#isQueueMixed = false
    }
    return this.#queued
  }

  #requeue(want: Want): void {
    if (want.askedOf.length > 0) return
    this.#queued.add(want)
    this.#isQueueMixed = true
  }

  /** Once a source has failed to send a block, a fellow would only wait for it too. */
  #routeOf(want: Want): Route | undefined {
    if (want.routedAt !== this.#swarm.changes) want.route = this.#swarm.routeOf(want.link.id)
    want.routedAt = this.#swarm.changes
    const isSource = ({ peer }: Holder) => !this.#swarm.has(peer)
    return want.lackedBy.some(isSource) || want.deniedBy.some(isSource) ? undefined : want.route
  }

  /** The least loaded of the best kind that is left: a source, else a fellow, else one that is slow. */
  #choose(want: Want, holders: Holder[], open: Set<Holder>): Holder | undefined {
    let [best, bestKind]: [Holder | undefined, number] = [undefined, Infinity]
    for (const holder of holders) {
      const kind = holder.isSlow ? 2 : Number(this.#swarm.has(holder.peer))
      if (kind > bestKind || want.lackedBy.includes(holder)) continue
      if (kind < bestKind) [best, bestKind] = [undefined, kind]
      if (open.has(holder) && (best === undefined || loadOf(holder) < loadOf(best))) best = holder
    }
    if (bestKind === Infinity) this.#markMissing(want)
    return best
  }

  #sources(): Holder[] {
    return [...this.#holders.values()].filter(({ peer }) => !this.#swarm.has(peer))
  }

  #recallRouted(peer: string): void {
    const fellow = this.#holders.get(peer) as Holder
    for (const want of fellow.owed) {
      if (want.routedTo !== fellow) continue
      this.#cancel(want, fellow)
      this.#requeue(want)
    }
  }

  /** From the end of each list, where the other holder has least likely begun to send. */
  #overtake(idle: Holder, holders: Holder[]): void {
    const dueMs = this.#now() - OVERTAKE_AFTER_MS
    for (const want of holders.flatMap(({ owed }) => [...owed].reverse())) {
      if (want.routedTo || want.askedAtMs > dueMs || want.lackedBy.includes(idle)) continue
      this.#ask(want, idle)
      if (loadOf(idle) >= 1) return
    }
  }

  #ask(want: Want, holder: Holder, route?: Route): void {
    if (route) want.routedTo = holder
    if (route && !route.isAwaited) this.#swarm.noteAhead(holder.peer, 'asked')
    want.askedAtMs = this.#now()
    if (holder.owed.size === 0) holder.heardAtMs = want.askedAtMs
    want.askedOf.push(holder)
    holder.owed.add(want)
    holder.owedBytes += want.bytes
    holder.unsent.set(want.link.id, {
      link: want.link,
      turn: this.#turn++,
      isAwaited: route?.isAwaited,
    })
  }

  #release(want: Want, holder: Holder): void {
    if (!holder.owed.delete(want)) return
    holder.owedBytes -= want.bytes
    if (want.routedTo === holder) want.routedTo = undefined
    want.askedOf = want.askedOf.filter((each) => each !== holder)
  }

  /** Peers keep a want that they cannot meet, and would later send a block that nobody awaits. */
  #cancel(want: Want, holder: Holder): void {
    this.#release(want, holder)
    this.#cancelled.set(want.link.id, true)
    holder.unsent.set(want.link.id, { link: want.link })
  }

  #giveBack(want: Want, holder: Holder): void {
    this.#cancel(want, holder)
    want.lackedBy.push(holder)
    this.#requeue(want)
  }

  #markMissing(want: Want): void {
    if (this.#retryAtMs <= this.#now()) this.#retryAtMs = this.#now() + this.#retries.next()
    this.#queued.delete(want)
    this.#missing.add(want)
    this.#missingRequests += want.requests.length
  }

  #requeueMissing(): void {
    for (const want of this.#missing) this.#begin(want, want.requests[0])
    this.#missing.clear()
    this.#missingRequests = 0
  }

  #end(want: Want): void {
    for (const holder of want.askedOf) this.#cancel(want, holder)
    if (this.#missing.delete(want)) this.#missingRequests -= want.requests.length
    this.#diverted.delete(want)
    this.#queued.delete(want)
    this.#wants.delete(want.link.id)
    this.#wantedBytes -= want.bytes
    if (this.#wants.size === 0) {
      this.#retries.reset()
      this.#retryAtMs = 0
    }
    this.#requests -= want.requests.length
    this.#recent.set(want.link.id, true)
  }
}

/** At 1 its window is full. */
function loadOf({ owed, owedBytes, recentBytes }: Holder, leastBytes = LEAST_WINDOW_BYTES): number {
  const windowBytes = Math.min(leastBytes + recentBytes, LARGEST_WINDOW_BYTES)
  return Math.max(owedBytes / windowBytes, owed.size / MOST_WANTS_AT_HOLDER)
}

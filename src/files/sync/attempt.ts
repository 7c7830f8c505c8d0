import type { Denial } from '../../content/fetch/dispatcher.js'
import type { BlockId } from '../../content/unixfs/block.js'
import { Backoff } from '../../runtime/loop.js'
import { restAfterWalk } from '../io/walk.js'
import { type Change, Comparison } from './comparison.js'
import { Filling } from './filling.js'
import { areAllBusy, splitChanges } from './holding-back.js'
import type { Inventory } from './inventory.js'
import type { Job, StepQueue } from './job.js'
import { Listing } from './listing.js'
import { borrowBlocks } from './pieces.js'
import { makeRoom } from './room.js'
import type { Version } from './source.js'
import type { Destination, Part } from './staging.js'
import { type Entry, measure, measureForGood, type Totals, type Tree } from './tree.js'

/** While folders are still missing, the files that are known are begun after this long. */
const FIRST_PARTIAL_PLAN_MS = 1_000
const LAST_PARTIAL_PLAN_MS = 30_000
const STANDING_CHECK_MS = 250
const SHORTEST_REST_MS = 2_000

/** So that a folder is checked for the user's changes during only a small part of the time. */
export const restAfterCheck = (tookMs: number, files = 0): number =>
  Math.max(SHORTEST_REST_MS, restAfterWalk(tookMs, files))

/** `held-up`: the holders deny all that is left. `overdue`: so the rest is to be put in place. */
type Standing = 'working' | 'held-up' | 'overdue'

interface AttemptInit {
  job: Job
  into: Destination
  previous: Inventory
  /** The id of the peer whose name is followed. */
  owner: string | undefined
  /** The top of the version that was last put in place. */
  inPlace: BlockId | undefined
  /** Asked while the holders deny all that is left of `top`. */
  isOverdue(top: BlockId, denial: Denial): boolean
}

/** Lists one version and fetches what the folder lacks of it, until it can be swapped in. */
export class Attempt {
  readonly listing: Listing
  readonly filling: Filling
  /** Undefined until its first block is read. */
  tree: Tree | undefined
  /** At its last look, all that it lacked was denied, and it had nothing to put in place. */
  isBlocked = true
  readonly #init: AttemptInit
  readonly #comparison: Comparison

  constructor(init: AttemptInit) {
    const { job, into, previous } = init
    this.#init = init
    this.listing = new Listing(job, into.staging)
    this.filling = new Filling(job, into.staging)
    this.#comparison = new Comparison(job, into, previous)
  }

  get ignored(): ReadonlySet<string> {
    return this.#comparison.ignored
  }

  /**
   * The user may change the folder while files are fetched, so the last look comes after that. It
   * also looks while nothing comes, since the user may put back a file that no holder has.
   */
  async run(
    version: Version,
    approve: (totals: Totals) => boolean = () => true,
  ): Promise<({ tree: Tree } & ReturnType<typeof splitChanges>) | undefined> {
    const { job, previous, inPlace } = this.#init
    const { listing, filling } = this
    const tree = await listing.start(version, previous.top)
    const { top } = tree
    this.tree = tree
    this.isBlocked = false
    // A folder's block that nobody has must not keep the other files from being fetched.
    const waits = new Backoff(FIRST_PARTIAL_PLAN_MS, LAST_PARTIAL_PLAN_MS)
    await this.#rest(top, listing.queue, waits.next(), 'working')
    for (let isStalled = false; ; ) {
      const [isListed, before] = [listing.queue.isDone, this.#standing(top)]
      const totals = isListed ? measureForGood(top) : measure(top)
      if (isListed && !approve(totals)) return undefined
      const [startedAtMs, nodes] = [performance.now(), listing.nodes]
      const changes = await this.#plan(top)
      job.signal.throwIfAborted()
      if (isListed && filling.queue.isDone) return { tree, ready: changes, heldBack: new Map() }
      const split = { tree, ...splitChanges(changes, filling) }
      if (isListed && isStalled && split.heldBack.size === 0) return split
      // A folder that came during the look has entries that the changes know nothing of.
      const isSettled = this.#standing(top) === before && listing.nodes === nodes
      const standing = isSettled ? before : 'working'
      const isNews = split.ready.length > 0 || top.id !== inPlace
      const isDue = standing === 'overdue' || (isListed && areAllBusy(split.heldBack))
      if (isDue && isNews && approve(measure(top))) return split
      this.isBlocked = standing !== 'working'
      const restMs = isListed ? restAfterCheck(performance.now() - startedAtMs) : waits.next()
      isStalled = await this.#rest(top, (isListed ? filling : listing).queue, restMs, standing)
      this.isBlocked = false
    }
  }

  /** False once `queue` is done. True if it is time for another look before that. */
  async #rest(top: Entry, queue: StepQueue, restMs: number, was: Standing): Promise<boolean> {
    const { progress } = this.filling
    let [dueAtMs, writtenBytes] = [performance.now() + restMs, progress.writtenBytes]
    while (!(await queue.done(STANDING_CHECK_MS))) {
      const standing = this.#standing(top)
      if (standing !== was && standing !== 'working') return true
      if (performance.now() < dueAtMs) continue
      if (queue === this.listing.queue || progress.writtenBytes === writtenBytes) return true
      dueAtMs = performance.now() + restMs
      writtenBytes = progress.writtenBytes
    }
    return false
  }

  #standing(top: Entry): Standing {
    const { job, owner, isOverdue } = this.#init
    const { listing, filling } = this
    const isIdle = listing.queue.isIdle && filling.queue.isIdle
    const isWaiting = isIdle && !(listing.queue.isDone && filling.queue.isDone)
    const denial = isWaiting && job.supply?.wants.denial(owner)
    if (!denial) return 'working'
    return isOverdue(top.id, denial) ? 'overdue' : 'held-up'
  }

  /** Refuses what cannot work, and has the files fetched that the folder lacks. */
  async #plan(top: Entry): Promise<Change[]> {
    const { job, into } = this.#init
    into.requireFolder()
    const changes = await this.#comparison.changes(top)
    const foreign = changes.find(({ type }) => type === 'foreign')
    if (foreign && !into.isExclusive) into.onForeign(foreign)
    const puts = changes.filter((change) => change.type === 'put')
    // Work from the disk alone is on an earlier version, and the parts are those of the next.
    const isSpare = (part: Part) => !!job.supply && !this.filling.isAskedFor(part)
    makeRoom(into, puts, isSpare, this.listing.queue.isDone)
    if (into.isAdopting) await this.#borrow(changes)
    job.olderFiles.expect(changes)
    this.filling.add(puts.filter(({ entry }) => entry.type === 'file'))
    return changes
  }

  async #borrow(changes: Change[]): Promise<void> {
    const { job, into } = this.#init
    const foreign = new Set(
      changes.filter(({ type }) => type === 'foreign').map(({ path }) => path),
    )
    for (const change of changes) {
      if (change.type !== 'put' || change.entry.type !== 'file' || !foreign.has(change.path))
        continue
      if (!this.filling.isAskedFor(into.staging.partOf(change.entry)))
        await borrowBlocks(job, `${into.folder}/${change.path}`, change.entry)
    }
  }
}

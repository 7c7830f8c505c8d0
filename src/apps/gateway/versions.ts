import { EventEmitter, once, setMaxListeners } from 'node:events'
import { withDeadline } from '@softstate/core/internal'
import type { Link } from '../../content/unixfs/block.js'
import { BadContentError, linkTo } from '../../content/unixfs/read-node.js'
import { nodesFrom } from '../../content/unixfs/reader.js'
import { isSameVersion } from '../../files/sync/latest-version.js'
import type { Version } from '../../files/sync/source.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { catchUp } from './catch-up.js'
import type { OfferedBlocks } from './offered-blocks.js'
import { findTop } from './paths.js'
import { Reading, type Supply } from './reading.js'
import type { ServedRecord } from './served-record.js'
import { Refusal, Site } from './site.js'

const MOST_EARLIER_TOPS = 8
/** After this many versions in a row were outdated before their folders came, none ever might. */
const MOST_PASSED_OVER = 3
/** A try has waited for its blocks already, and an edit is to show soon after they can be had. */
const PENDING_PAUSE_MS = 1_000
/** With the origin down, the first requests after a restart wait this long. */
const SHORTEST_DOUBT_MS = 3_000
const DOUBT_CHECK_MS = 250

interface VersionsInit {
  supply: Supply
  offered: OfferedBlocks
  record: ServedRecord
  cacheControl: string
  timeoutMs: number
  signal: AbortSignal
  /** Never rejects. */
  isOriginUp(signal: AbortSignal): Promise<boolean>
  onServing(version: Version): void
  /** An earlier version is served in its place. */
  onBehind(version: Version): void
  /** Its path leads to nothing that may be served. */
  onMissing(version: Version): void
  /** The switch is tried again. */
  onUnsaved(error: unknown): void
}

/**
 * Holds the version that is served, to browsers and to peers alike. A newer one takes its place once
 * what is cached can be found from there, so an origin that dies in between takes nothing away.
 */
export class Versions {
  current: Site | undefined
  /** The path that the current version lacks, so that every request gets 404. */
  missingPath: string | undefined
  readonly #init: VersionsInit
  readonly #switches = new EventEmitter().setMaxListeners(0)
  readonly #pauses = new Backoff(2_000, 60_000)
  readonly #loop: Loop
  #newest: Site | undefined
  #saved: Site | undefined
  #pass: AbortController | undefined
  #passedOver = 0
  /** While the last run's version may have been replaced unheard. */
  #isInDoubt = false
  #heard: Version | undefined
  /** Of the last version that was caught up with, and of the newest that were served since. */
  #tops: Link[] = []
  /** The last version whose top was added. */
  #noted: Site | undefined
  #toldBehind: Version | undefined

  constructor(init: VersionsInit) {
    const { signal, onUnsaved } = init
    this.#init = init
    signal.addEventListener('abort', () => this.#pass?.abort())
    const failing = { retry: new Backoff(1_000, 5_000), onFailure: onUnsaved }
    this.#loop = new Loop({ signal, firstDelayMs: Infinity, unref: true, ...failing }, () =>
      this.#advance(),
    )
  }

  /** The current version, unless a request has to wait for `first`. */
  get served(): Site | undefined {
    return this.#isInDoubt ? undefined : this.current
  }

  /** A newer version than the current one, whose folders have not come yet. */
  get pending(): Version | undefined {
    return this.#newest === this.current ? undefined : this.#newest?.version
  }

  /** Serves what the last run did. Call it before the first `offer`. */
  async restore(): Promise<void> {
    const version = await this.#init.record.read()
    if (version === undefined) return
    this.offer(version)
    this.#saved = this.current
    this.#isInDoubt = true
  }

  /** The name is heard to lead there. */
  confirm(version: Version): void {
    this.#heard = version
    if (isSameVersion(version, this.current?.version)) this.#endDoubt()
  }

  /** Call it once the name is being looked up. It lasts while word or blocks may come, up to the timeout. */
  limitDoubt(mayEndSoon: () => boolean): void {
    const { signal, timeoutMs } = this.#init
    const endMs = performance.now() + timeoutMs
    new Loop({ signal, firstDelayMs: SHORTEST_DOUBT_MS, unref: true }, () => {
      if (!this.#isInDoubt) return Infinity
      if (performance.now() < endMs && mayEndSoon()) return DOUBT_CHECK_MS
      this.#endDoubt()
      this.#tellIfBehind()
      return Infinity
    })
  }

  async untilSure(signal: AbortSignal): Promise<void> {
    if (this.#isInDoubt) await once(this.#switches, 'sure', { signal })
  }

  offer(version: Version): void {
    const { cacheControl, signal } = this.#init
    if (signal.aborted || isSameVersion(version, this.#newest?.version)) return
    const { current } = this
    const isTakenBack = current && isSameVersion(version, current.version)
    this.#newest = isTakenBack ? current : new Site(version, cacheControl)
    if (current === undefined) this.#serve(this.#newest)
    this.#pass?.abort()
    this.#pauses.reset()
    this.#loop.wake()
  }

  onSwitch(listener: () => void): void {
    this.#switches.on('site', listener)
  }

  /** Rejects with a `Refusal` if none comes in time. */
  async first(signal: AbortSignal): Promise<Site> {
    const limits = { timeoutMs: this.#init.timeoutMs, what: 'The lookup', signal }
    if (!this.current) {
      await withDeadline(limits, (signal) => once(this.#switches, 'site', { signal })).catch(() => {
        throw new Refusal(504, 'No version of the name has been found yet')
      })
    }
    await this.untilSure(signal)
    return this.current as Site
  }

  reading(site: Site, signal: AbortSignal): Reading {
    const { supply, offered } = this.#init
    return new Reading(supply, signal, (link) => {
      if (site === this.current) offered.reach(link)
    })
  }

  async #advance(): Promise<number> {
    const site = this.#newest as Site
    this.#pass = new AbortController()
    const { signal } = this.#pass
    setMaxListeners(0, signal)
    // The first version is served before it is saved.
    await this.#switchTo(this.current as Site)
    if (await this.#fetchFolders(site, signal)) return Infinity
    if (!signal.aborted) this.#tellIfBehind()
    return this.pending ? PENDING_PAUSE_MS : this.#pauses.next()
  }

  /** The root tells which cached blocks still count, and its fetch connects to the holders. */
  async #fetchFolders(site: Site, signal: AbortSignal): Promise<boolean> {
    const { supply, isOriginUp, onMissing } = this.#init
    const reading = this.reading(site, signal)
    let link: Link | undefined
    try {
      link = (await site.top(reading))?.link
    } catch (error) {
      if (!(error instanceof BadContentError)) return false
      // A request meets the same failure, and reports it.
      await this.#switchTo(site)
      return true
    }
    await this.#noteCurrentTop()
    if (link === undefined) {
      await this.#switchTo(site)
      this.missingPath = site.version.path.join('/')
      onMissing(site.version)
      return true
    }
    if (this.#passedOver >= MOST_PASSED_OVER) await this.#switchTo(site)
    const isDone = await catchUp({ link, earlier: this.#tops }, reading, supply.cache, signal)
    if (signal.aborted) {
      if (site !== this.current) this.#passedOver++
      return false
    }
    // A folder that the origin itself cannot give must not keep the other edits from showing.
    if (isDone || (site !== this.current && (await isOriginUp(signal)))) await this.#switchTo(site)
    if (isDone) this.#tops = [link]
    return isDone
  }

  /** From the cache alone, since nobody may have that version any more. */
  async #noteCurrentTop(): Promise<void> {
    const { cache } = this.#init.supply
    const site = this.current as Site
    if (site === this.#noted) return
    const { root, path } = site.version
    const load = nodesFrom(async ({ id }) => cache.read(id) ?? Promise.reject())
    const link = (await findTop(load, linkTo(root), path).catch(() => undefined))?.link
    const earlier = this.#tops
    if (link) this.#noted = site
    if (link && !earlier.some(({ id }) => id === link.id))
      this.#tops = [...earlier.slice(0, 1), ...earlier.slice(1).slice(2 - MOST_EARLIER_TOPS), link]
  }

  /** Saved first, or a restart could bring back what it has removed. */
  async #switchTo(site: Site): Promise<void> {
    if (site !== this.#saved) await this.#init.record.write(site.version)
    this.#saved = site
    if (site !== this.current && !this.#init.signal.aborted) this.#serve(site)
  }

  #serve(site: Site): void {
    const { offered, onServing } = this.#init
    this.current = site
    this.missingPath = undefined
    this.#passedOver = 0
    offered.begin(site.version.root)
    offered.reach(linkTo(site.version.root))
    offered.settle()
    onServing(site.version)
    this.#switches.emit('site', site)
    if (this.#heard) this.confirm(this.#heard)
  }

  #tellIfBehind(): void {
    const { pending } = this
    if (!pending || this.#isInDoubt || pending === this.#toldBehind) return
    this.#toldBehind = pending
    this.#init.onBehind(pending)
  }

  #endDoubt(): void {
    this.#isInDoubt = false
    this.#switches.emit('sure')
  }
}

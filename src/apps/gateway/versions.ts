import { EventEmitter, once, setMaxListeners } from 'node:events'
import { withDeadline } from '@softstate/core/internal'
import type { Link } from '../../content/unixfs/block.js'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { isSameVersion } from '../../files/sync/latest-version.js'
import type { Version } from '../../files/sync/source.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { catchUp } from './catch-up.js'
import type { OfferedBlocks } from './offered-blocks.js'
import { Reading, type Supply } from './reading.js'
import { Refusal, Site } from './site.js'

const MOST_EARLIER_TOPS = 8

interface VersionsInit {
  supply: Supply
  offered: OfferedBlocks
  cacheControl: string
  timeoutMs: number
  signal: AbortSignal
  onServing(version: Version): void
  /** Its path leads to nothing that may be served. */
  onMissing(version: Version): void
}

/** Holds the version that is served, to browsers and to peers alike. */
export class Versions {
  current: Site | undefined
  /** The path that the current version lacks, so that every request gets 404. */
  missingPath: string | undefined
  readonly #init: VersionsInit
  readonly #offers = new EventEmitter().setMaxListeners(0)
  #opening: AbortController | undefined
  /** Of the last version that was caught up with, and of the newest since. */
  #tops: Link[] = []

  constructor(init: VersionsInit) {
    this.#init = init
    init.signal.addEventListener('abort', () => this.#opening?.abort())
  }

  /** It is served at once, so that nobody gets what it removed. */
  offer(version: Version): void {
    const { offered, cacheControl, signal, onServing } = this.#init
    if (signal.aborted || isSameVersion(version, this.current?.version)) return
    const site = new Site(version, cacheControl)
    this.current = site
    this.missingPath = undefined
    offered.begin(version.root)
    onServing(version)
    this.#offers.emit('site', site)
    this.#open(site)
  }

  /** Rejects with a `Refusal` if none comes in time. */
  first(signal: AbortSignal): Promise<Site> {
    const limits = { timeoutMs: this.#init.timeoutMs, what: 'The lookup', signal }
    return withDeadline(limits, (signal) => once(this.#offers, 'site', { signal })).then(
      ([site]) => site,
      () => Promise.reject(new Refusal(504, 'No version of the name has been found yet')),
    )
  }

  reading(site: Site, signal: AbortSignal): Reading {
    const { supply, offered } = this.#init
    return new Reading(supply, signal, (link) => {
      if (site === this.current) offered.reach(link)
    })
  }

  /** The root tells which cached blocks still count, and its fetch connects to the holders. */
  #open(site: Site): void {
    this.#opening?.abort()
    this.#opening = new AbortController()
    const { signal } = this.#opening
    setMaxListeners(0, signal)
    const pauses = new Backoff(2_000, 60_000)
    new Loop({ signal, unref: true }, async () => {
      // A request meets the same failure, and reports it.
      const isDone = await this.#fetchFolders(site, signal).catch(
        (error) => error instanceof BadContentError,
      )
      if (!signal.aborted && pauses.failures === 0) this.#init.offered.settle()
      return isDone ? Infinity : pauses.next()
    })
  }

  async #fetchFolders(site: Site, signal: AbortSignal): Promise<boolean> {
    const { supply, onMissing } = this.#init
    const reading = this.reading(site, signal)
    const link = (await site.top(reading))?.link
    if (link === undefined) {
      signal.throwIfAborted()
      this.missingPath = site.version.path.join('/')
      onMissing(site.version)
      return true
    }
    const earlier = this.#tops
    if (!earlier.some(({ id }) => id === link.id))
      this.#tops = [...earlier.slice(0, 1), ...earlier.slice(1).slice(2 - MOST_EARLIER_TOPS), link]
    const isDone = await catchUp({ link, earlier }, reading, supply.cache, signal)
    if (isDone && !signal.aborted) this.#tops = [link]
    return isDone
  }
}

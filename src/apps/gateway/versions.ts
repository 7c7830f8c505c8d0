import { EventEmitter, once, setMaxListeners } from 'node:events'
import { withDeadline } from '@softstate/core/internal'
import { isSameVersion } from '../../files/sync/latest-version.js'
import type { Version } from '../../files/sync/source.js'
import type { OfferedBlocks } from './offered-blocks.js'
import { Reading, type Supply } from './reading.js'
import { Refusal, Site } from './site.js'

interface VersionsInit {
  supply: Supply
  offered: OfferedBlocks
  cacheControl: string
  timeoutMs: number
  signal: AbortSignal
  onServing(version: Version): void
}

/** Holds the version that is served, to browsers and to peers alike. */
export class Versions {
  current: Site | undefined
  readonly #init: VersionsInit
  readonly #offers = new EventEmitter().setMaxListeners(0)
  #opening: AbortController | undefined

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
    offered.begin(version.root)
    onServing(version)
    this.#offers.emit('site', site)
    void this.#fetchTop(site)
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
  async #fetchTop(site: Site): Promise<void> {
    this.#opening?.abort()
    this.#opening = new AbortController()
    const { signal } = this.#opening
    setMaxListeners(0, signal)
    // A request meets the same failure, and reports it.
    await site.top(this.reading(site, signal)).catch(() => {})
    if (!signal.aborted) this.#init.offered.settle()
  }
}

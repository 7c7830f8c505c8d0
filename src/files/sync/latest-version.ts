import type { FolderCopy } from './folder-copy.js'
import type { HolderSearch } from './holder-search.js'
import { withController } from './job.js'
import type { Version } from './source.js'

const CHECK_MS = 100
/** After this many restarts in a row, a version is finished if it can be, or none ever might. */
const MOST_EAGER_RESTARTS = 3

export const isSameVersion = (a: Version | undefined, b: Version | undefined): boolean =>
  a?.root.equals(b?.root) === true && a.path.join('/') === b?.path.join('/')

/** Holds the newest version that is known, and moves work on an older one over to it. */
export class LatestVersion {
  latest: Version | undefined
  readonly #copy: FolderCopy
  readonly #search: HolderSearch

  constructor(copy: FolderCopy, search: HolderSearch) {
    this.#copy = copy
    this.#search = search
  }

  /** Where blocks are denied, the copy may still have work to do, or be about to hold them back. */
  get #isStuck(): boolean {
    return this.#copy.isDenied ? this.#copy.isBlocked : this.#search.isFruitless
  }

  offer(version: Version): void {
    if (isSameVersion(version, this.latest)) return
    if (this.latest) this.#copy.expect(version)
    this.latest = version
  }

  /** Runs `work` on the latest version, and again whenever it is aborted for a newer one. */
  async run<Result>(
    stopped: AbortSignal,
    work: (version: Version, signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    for (let restarts = 0; ; restarts++) {
      const version = this.latest as Version
      const done = await withController(stopped, async (attempt) => {
        const timer = setInterval(() => {
          if (this.latest !== version && (restarts < MOST_EAGER_RESTARTS || this.#isStuck))
            attempt.abort()
        }, CHECK_MS)
        try {
          return { result: await work(version, attempt.signal) }
        } catch (error) {
          if (error !== attempt.signal.reason) throw error
        } finally {
          clearInterval(timer)
        }
      })
      if (done) return done.result
    }
  }
}

import { type Datastore, Key } from 'interface-datastore'
import { isNumber, isText, listOf, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { count, duration } from '../../runtime/words.js'
import type { BusyWaitStatus } from './types.js'

// A mirror cannot tell a file of the release from an unrelated one. But the first soon comes, and the
// second stays busy. So a run waits for each busy file, until that has been busy for the limit.
// Of an origin that is away, nobody knows whether the file still is.

const MOST_NAMED = 10
/** After a restart, the others count as newly busy. */
const MOST_STORED = 100

interface Waiting {
  /** When each was first seen busy. */
  files: Array<{ path: string; sinceMs: number }>
  /** When the run that is due began to wait, or 0. Files that are busy in turn must not stop it for ever. */
  runSinceMs: number
}

const KEY = new Key('/mirror/busy')
const FORMAT = new VersionedJson<Waiting>({
  version: 1,
  maxBytes: 4 << 20,
  parse: shaped({ files: listOf({ path: isText, sinceMs: isNumber }), runSinceMs: isNumber }),
})

/** How long the user's command waits for busy files. It is stored, so that runs from cron add up. */
export class BusyWait {
  readonly #store: Datastore
  readonly #limitMs: number
  #waiting: Waiting

  private constructor(store: Datastore, limitMs: number, waiting: Waiting) {
    this.#store = store
    this.#limitMs = limitMs
    this.#waiting = waiting
  }

  static async open(store: Datastore, limitMs: number): Promise<BusyWait> {
    const saved = await FORMAT.get(store, KEY)
    return new BusyWait(store, limitMs, saved ?? { files: [], runSinceMs: 0 })
  }

  /** Undefined if no run has to wait. */
  status(): BusyWaitStatus | undefined {
    const { files, runSinceMs } = this.#waiting
    const staleAtMs = Date.now() - this.#limitMs
    const awaited = files.filter(({ sinceMs }) => sinceMs > staleAtMs)
    if (runSinceMs === 0 || runSinceMs <= staleAtMs || awaited.length === 0) return undefined
    const newestMs = awaited.reduce((newest, { sinceMs }) => Math.max(newest, sinceMs), 0)
    return {
      count: awaited.length,
      paths: awaited.slice(0, MOST_NAMED).map(({ path }) => path),
      leftMs: Math.min(newestMs, runSinceMs) - staleAtMs,
    }
  }

  /** These are all the busy files of the version in place. */
  note(paths: readonly string[], isRunDue: boolean): Promise<void> {
    const nowMs = Date.now()
    // The clock may have been set back.
    const orNow = (sinceMs?: number): number => Math.min(sinceMs || nowMs, nowMs)
    const known = new Map(this.#waiting.files.map(({ path, sinceMs }) => [path, sinceMs]))
    const files = paths.map((path) => ({ path, sinceMs: orNow(known.get(path)) }))
    const runSinceMs = isRunDue && files.length > 0 ? orNow(this.#waiting.runSinceMs) : 0
    return this.#change({ files, runSinceMs })
  }

  get hasFiles(): boolean {
    return this.#waiting.files.length > 0
  }

  /** As if each file had only now become busy. */
  beginAnew(): Promise<void> {
    const sinceMs = Date.now()
    const files = this.#waiting.files.map(({ path }) => ({ path, sinceMs }))
    return this.#change({ files, runSinceMs: sinceMs })
  }

  /** The run begins, so the next one has a wait of its own. */
  end(): Promise<void> {
    return this.#change({ ...this.#waiting, runSinceMs: 0 })
  }

  async #change(waiting: Waiting): Promise<void> {
    const isSame = JSON.stringify(waiting) === JSON.stringify(this.#waiting)
    const stored = { ...waiting, files: waiting.files.slice(0, MOST_STORED) }
    if (!isSame) await FORMAT.put(this.#store, KEY, stored)
    this.#waiting = waiting
  }
}

export function describeBusyWait({ count: total, paths, leftMs }: BusyWaitStatus): string {
  const named = paths.map((path) => `"${path}"`).join(', ')
  const more = total > paths.length ? `, and ${count(total - paths.length)} more` : ''
  return `Busy at the origin, and perhaps part of this release: ${named}${more}. The command waits for ${duration(leftMs)} more, and for as long as the origin is away.`
}

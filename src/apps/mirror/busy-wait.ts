import { type Datastore, Key } from 'interface-datastore'
import { isNumber, isText, listOf, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { count, duration } from '../../runtime/words.js'
import type { BusyWaitStatus } from './types.js'

// A mirror cannot tell a file of the release from an unrelated one. But the first soon comes, and the
// second stays busy. So a run waits for each busy file, until that has been busy for the limit.
// An origin that dies leaves its files busy too, so the limit counts only once it is known to have outlived it.

const MOST_NAMED = 10
/** After a restart, the others count as newly busy. */
const MOST_STORED = 100

interface Waiting {
  /** When each was first seen busy. */
  files: Array<{ path: string; sinceMs: number }>
  /** When the run that is due began to wait, or 0. Files that are busy in turn must not stop it for ever. */
  runSinceMs: number
  /** The version in place, and when it came. */
  content: string
  placedAtMs: number
  /** The origin is known to have been at work then, or later. */
  aliveAtMs: number
  /** When it last failed to answer. */
  awayAtMs: number
}

const NOTHING: Waiting = {
  files: [],
  runSinceMs: 0,
  content: '',
  placedAtMs: 0,
  aliveAtMs: 0,
  awayAtMs: 0,
}

const KEY = new Key('/mirror/busy')
const FORMAT = new VersionedJson<Waiting>({
  version: 1,
  maxBytes: 4 << 20,
  parse: shaped({
    files: listOf({ path: isText, sinceMs: isNumber }),
    runSinceMs: isNumber,
    content: isText,
    placedAtMs: isNumber,
    aliveAtMs: isNumber,
    awayAtMs: isNumber,
  }),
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
    return new BusyWait(store, limitMs, saved ?? NOTHING)
  }

  /** The files that a run cannot go without, unless the origin answers when their time is up. */
  get doubted(): string[] {
    const { files, runSinceMs, aliveAtMs } = this.#waiting
    const isRecent = (sinceMs: number): boolean => sinceMs + this.#limitMs > aliveAtMs
    if (runSinceMs === 0 || !isRecent(runSinceMs)) return []
    return files.filter(({ sinceMs }) => isRecent(sinceMs)).map(({ path }) => path)
  }

  /** Undefined if no run has to wait. */
  status(): BusyWaitStatus | undefined {
    const { files, runSinceMs, awayAtMs } = this.#waiting
    const { doubted } = this
    const newestMs = files.reduce((newest, { sinceMs }) => Math.max(newest, sinceMs), 0)
    const leftMs = Math.max(Math.min(newestMs, runSinceMs), awayAtMs) + this.#limitMs - Date.now()
    if (doubted.length === 0 || leftMs <= 0) return undefined
    return { count: doubted.length, paths: doubted.slice(0, MOST_NAMED), leftMs }
  }

  /** These are all the busy files of the version in place. */
  note(content: string, paths: readonly string[], isRunDue: boolean): Promise<void> {
    if (paths.length === 0) return this.#change(NOTHING)
    const [last, nowMs] = [this.#waiting, Date.now()]
    // The clock may have been set back.
    const past = (atMs: number): number => Math.min(atMs, nowMs)
    const known = new Map(last.files.map(({ path, sinceMs }) => [path, sinceMs]))
    const isNew = content !== last.content
    return this.#change({
      files: paths.map((path) => ({ path, sinceMs: past(known.get(path) ?? nowMs) })),
      runSinceMs: isRunDue ? past(last.runSinceMs || nowMs) : 0,
      content,
      placedAtMs: isNew ? nowMs : past(last.placedAtMs),
      // A version may be heard of late, so it only shows that the origin outlived the one before.
      aliveAtMs: past(Math.max(last.aliveAtMs, isNew ? last.placedAtMs : 0)),
      awayAtMs: past(last.awayAtMs),
    })
  }

  /** One that comes back answers before it has read its folder, so it gets the whole time anew. */
  noteOrigin(isUp: boolean): Promise<void> {
    return this.#change({ ...this.#waiting, [isUp ? 'aliveAtMs' : 'awayAtMs']: Date.now() })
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

function named(paths: string[], total: number): string {
  const first = paths.slice(0, MOST_NAMED).map((path) => `"${path}"`)
  const more = total > first.length ? `, and ${count(total - first.length)} more` : ''
  return `${first.join(', ')}${more}`
}

export function describeBusyForGood(paths: string[]): string {
  return `The command cannot run: this CID was made while files were being written, and will never have them: ${named(paths, paths.length)}. Mirror a later CID or the name, or --ignore what no release needs.`
}

export function describeBusyWait({ count: total, paths, leftMs }: BusyWaitStatus): string {
  return `Busy at the origin, and perhaps part of this release: ${named(paths, total)}. The command waits for ${duration(leftMs)} more, and for as long as the origin is away.`
}

import { setImmediate as nextTurn } from 'node:timers/promises'
import type { BlockId, Link } from '../unixfs/block.js'
import { isBlock } from '../unixfs/hashes.js'
import { isRaw } from '../unixfs/read-node.js'
import { Basis } from './basis.js'
import {
  bytesIn,
  decodeSketch,
  fillRanges,
  LARGEST_BLOCK_BYTES,
  type Question,
  type Range,
} from './messages.js'
import { type Holder, Panel } from './panel.js'
import type { Match, OlderFile } from './search.js'

/** For less, the questions would cost about what they save. */
export const SMALLEST_PATCHED_BYTES = 16 * 1024
/** Of the blocks that are in work, and so in memory. */
const WINDOW_BYTES = 32 * 1024 * 1024
/** So that the window also bounds the number of questions. */
const LEAST_COUNTED_BYTES = 128 * 1024
/** One in so many of a file's blocks is asked about first. */
const PROBE_EVERY = 8
/** After this many files in a row with nothing to reuse, only one in `PROBE_EVERY` small ones is tried. */
const MOST_NEW_FILES = 16
/** Shares of a block that were found. From the first its neighbours are tried, from the second it is patched. */
const AKIN_FROM = 1 / 32
const PATCHED_FROM = 1 / 8
/** Below this share a block is left to a fellow, or else each would take its gaps from the source. */
const PATCHED_BY_ALL_FROM = 3 / 4
const LONGEST_TURN_MS = 10
/** Another holder is often connected a moment before the origin. */
const TRUSTED_AWAITED_MS = 3_000

/** Where a block lies in its file, and an older file that may have much of that. */
export interface Place {
  older: OlderFile
  offset: number
}

interface Wanted extends Range {
  id: BlockId
}

interface PatcherPorts {
  isWanted(id: BlockId): boolean
  /** Given up, it would come from a fellow, at no cost to a source. */
  isDueFromFellow(id: BlockId): boolean
  /** The block is verified, and valid only during the call. So many of its bytes are from the older file. */
  onRebuilt(id: BlockId, block: Uint8Array, reusedBytes: number): void
  /** It is to be fetched whole, unless every holder has denied it. */
  onGivenUp(id: BlockId, isDenied: boolean): void
  onAnswer(bytes: number): void
}

/** What a block tells of its neighbours. Undefined if the older file has next to nothing of it. */
type Lead = Pick<Match, 'firstShift' | 'lastShift'> | undefined

/** Nothing speaks against its neighbours. */
const NO_NEWS: Lead = {}

interface Attempt {
  /** The shifts of the block's neighbours. */
  hints: number[]
  /** Those whose answers went into the block. */
  helpers: Holder[]
  isDenied: boolean
}

/**
 * Rebuilds wanted blocks from older files and a holder's answers. Each block that it is given ends
 * up rebuilt, given up or no longer wanted.
 *
 * It asks about every eighth block of a file. Those between two such probes are first guessed to be
 * shifted like them, which takes no question. Between two that have nothing to reuse, none is tried.
 */
export class Patcher {
  readonly #ports: PatcherPorts
  readonly #panel = new Panel()
  readonly #queued = new Map<OlderFile, Wanted[]>()
  readonly #bases = new WeakMap<OlderFile, Basis>()
  readonly #waiting: Array<{ wanted: Wanted; resolve(): void }> = []
  #onHolder: (() => void) | undefined
  #awaiting: NodeJS.Timeout | undefined
  #hasAwaitedInVain = false
  #busyBytes = 0
  #newFiles = 0
  #smallFiles = 0
  #turnEndsAtMs = 0
  #nextTurn: Promise<void> | undefined

  constructor(ports: PatcherPorts) {
    this.#ports = ports
  }

  /** @param isTrusted With a false sketch it could test guesses about the older file. */
  addHolder(holder: Holder, isTrusted: boolean): void {
    this.#panel.add(holder, isTrusted)
    if (isTrusted) this.#stopAwaiting(false)
    this.#onHolder?.()
  }

  removeHolder(holder: Holder): void {
    this.#panel.remove(holder)
  }

  /** False if the block is not worth trying. Give a file's blocks in their order. */
  add({ link, place }: { link: Link; place?: Place }): boolean {
    const length = link.totalBytes
    const fits = isRaw(link) && length >= SMALLEST_PATCHED_BYTES && length <= LARGEST_BLOCK_BYTES
    if (place === undefined || !fits || (this.#panel.isUseless && !this.#mustWait)) return false
    const { older, offset } = place
    const wanted = { id: link.id, offset, length }
    this.#basisOf(older).wantedBytes += length
    const queue = this.#queued.get(older)
    if (queue) queue.push(wanted)
    else if (this.#queued.set(older, [wanted]).size === 1) void this.#takeAll()
    return true
  }

  /** Call it when no block is wanted any more. */
  clear(): void {
    for (const queue of this.#queued.values()) queue.length = 0
    this.#stopAwaiting(this.#hasAwaitedInVain)
  }

  get #mustWait(): boolean {
    return this.#panel.size === 0 || !(this.#panel.hasTrusted || this.#hasAwaitedInVain)
  }

  #stopAwaiting(isInVain: boolean): void {
    clearTimeout(this.#awaiting)
    this.#awaiting = undefined
    this.#hasAwaitedInVain = isInVain
    this.#onHolder?.()
  }

  #basisOf(older: OlderFile): Basis {
    const basis = this.#bases.get(older) ?? new Basis(older)
    this.#bases.set(older, basis)
    return basis
  }

  /** One file after the other, so that few indexes are in memory. */
  async #takeAll(): Promise<void> {
    // More of the file's blocks come in this turn.
    await nextTurn()
    for (const [older, queue] of this.#queued) {
      const basis = this.#basisOf(older)
      let left: Promise<Lead> | undefined
      while (queue.length > 0) {
        // A copy that resumes wants its blocks before it has found anyone.
        if (this.#mustWait) {
          if (this.#panel.size > 0)
            this.#awaiting ??= setTimeout(() => this.#stopAwaiting(true), TRUSTED_AWAITED_MS)
          await new Promise<void>((resolve) => (this.#onHolder = resolve))
          continue
        }
        const run = queue.splice(0, left ? PROBE_EVERY : 1)
        const probe = run.pop() as Wanted
        await this.#enter(probe)
        const right = this.#probe(basis, probe, older.size <= LARGEST_BLOCK_BYTES)
        if (left) void this.#between(basis, run, left, right)
        left = right
      }
      this.#queued.delete(older)
    }
  }

  async #probe(basis: Basis, wanted: Wanted, isSmallFile: boolean): Promise<Lead> {
    if (!isSmallFile) return this.#patch(basis, wanted)
    if (this.#newFiles >= MOST_NEW_FILES && ++this.#smallFiles % PROBE_EVERY !== 0) {
      this.#ports.onGivenUp(wanted.id, false)
      return void this.#leave(wanted)
    }
    const lead = await this.#patch(basis, wanted)
    this.#newFiles = lead ? 0 : this.#newFiles + 1
    return lead
  }

  async #between(basis: Basis, run: Wanted[], ...probes: Promise<Lead>[]): Promise<void> {
    const [left, right] = await Promise.all(probes)
    while (run.length > 0 && (await this.#guess(basis, run[0], left?.lastShift))) run.shift()
    while (run.length > 0 && (await this.#guess(basis, run[run.length - 1], right?.firstShift)))
      run.pop()
    const hints = [left?.lastShift, right?.firstShift].filter((shift) => shift !== undefined)
    for (const wanted of run) {
      if (left || right) void this.#enter(wanted).then(() => this.#patch(basis, wanted, hints))
      else this.#ports.onGivenUp(wanted.id, false)
    }
  }

  /** A block that is not shifted would have been held already. */
  async #guess(basis: Basis, { id, offset, length }: Wanted, shift = 0): Promise<boolean> {
    if (shift === 0) return false
    while (this.#isTurnOver()) await this.#nextTurn
    if (!this.#ports.isWanted(id)) return true
    const block = basis.bytesAt(offset + shift, length)
    if (block === undefined || !isBlock(id, block)) return false
    this.#ports.onRebuilt(id, block, length)
    return true
  }

  /** Never rejects. The block has entered the window. */
  async #patch(basis: Basis, wanted: Wanted, hints: number[] = []): Promise<Lead> {
    const attempt: Attempt = { hints, helpers: [], isDenied: false }
    try {
      return await this.#rebuild(basis, wanted, attempt)
    } catch {
      for (const holder of new Set(attempt.helpers)) this.#panel.judge(holder, false)
      return NO_NEWS
    } finally {
      if (this.#ports.isWanted(wanted.id)) this.#ports.onGivenUp(wanted.id, attempt.isDenied)
      this.#leave(wanted)
    }
  }

  /** @throws If what the holders say does not make the block. */
  async #rebuild(basis: Basis, wanted: Wanted, attempt: Attempt): Promise<Lead> {
    const { id, length } = wanted
    const sketch = await this.#ask({ id, ranges: [] }, attempt)
    if (sketch === undefined) return NO_NEWS
    const matching = basis.match(decodeSketch(sketch, length), wanted, attempt.hints)
    let step: IteratorResult<void, Match>
    do {
      while (this.#isTurnOver()) await this.#nextTurn
      if (!this.#ports.isWanted(id)) return NO_NEWS
      step = matching.next()
    } while (!step.done)
    const { block, gaps, ...lead } = step.value
    const found = 1 - bytesIn(gaps) / length
    if (found < PATCHED_FROM) return found < AKIN_FROM ? undefined : lead
    if (found < PATCHED_BY_ALL_FROM && this.#ports.isDueFromFellow(id)) return lead
    if (gaps.length > 0) {
      const answer = await this.#ask({ id, ranges: gaps }, attempt)
      if (answer === undefined) return lead
      fillRanges(block, gaps, answer)
    }
    if (!isBlock(id, block)) throw new Error('The patched block does not match its hash')
    for (const holder of attempt.helpers) this.#panel.judge(holder, true)
    this.#ports.onRebuilt(id, block, length - bytesIn(gaps))
    return lead
  }

  async #ask(question: Question, attempt: Attempt): Promise<Uint8Array | undefined> {
    if (!this.#ports.isWanted(question.id)) return undefined
    const reply = await this.#panel.ask(question)
    attempt.isDenied = reply === 'denied'
    if (typeof reply === 'string') return undefined
    attempt.helpers.push(reply.from)
    this.#ports.onAnswer(reply.answer.length)
    return reply.answer
  }

  /** Resolves when the block has its place in the window, which `#leave` gives back. */
  #enter(wanted: Wanted): Promise<void> {
    return new Promise((resolve) => {
      this.#waiting.push({ wanted, resolve })
      this.#admit()
    })
  }

  #leave(wanted: Wanted): void {
    this.#busyBytes -= countedBytes(wanted)
    this.#admit()
  }

  #admit(): void {
    while (this.#waiting.length > 0 && this.#busyBytes < WINDOW_BYTES) {
      const [{ wanted, resolve }] = this.#waiting.splice(0, 1)
      this.#busyBytes += countedBytes(wanted)
      resolve()
    }
  }

  #isTurnOver(): boolean {
    if (performance.now() < this.#turnEndsAtMs) return false
    this.#nextTurn ??= nextTurn().then(() => {
      this.#nextTurn = undefined
      this.#turnEndsAtMs = performance.now() + LONGEST_TURN_MS
    })
    return true
  }
}

const countedBytes = ({ length }: Wanted): number => Math.max(length, LEAST_COUNTED_BYTES)

/** A pause for a busy id starts at the first and doubles up to the second. */
const BUSY_PAUSE_MS = [10, 500]
/** After a group that could not share, this many groups' worth of messages go one by one. */
const GROUPS_APART = 32

/** A message, from when it is read until it is done. */
export interface Entry<Item> {
  readonly item: Item
  /** Its place in the source. */
  readonly number: number
  readonly lane: Lane<Item>
  /** The failures that count toward `maxAttempts`. */
  attempts: number
  /** The failures of any kind, which lengthen the backoff. */
  failures: number
  busyAnswers: number
  isAlone: boolean
  /** It is to be stored as a dead letter, and not handled. */
  isDead: boolean
}

/** The messages of one key, or one message without a key. It is ready, running or resting. */
interface Lane<Item> {
  readonly key: string | undefined
  readonly entries: Entry<Item>[]
}

/** What became of a message in one turn. */
export type Result =
  /** Committed, a duplicate, or stored as dead. */
  | 'done'
  /** Its handler was not reached. */
  | 'skipped'
  /** Rolled back with its group, through no fault that is known to be its own. */
  | 'undone'
  | 'busy'
  | 'outage'
  | 'failed'
  | 'failed-for-good'

export interface ScheduleOptions {
  concurrency: number
  groupSize: number
  /** `Infinity` if failures alone make no message dead. */
  maxAttempts: number
  /** The pause after a message's nth failure. */
  backoffMs(failures: number): number
  random(): number
}

/** Decides which messages run, with which others, and when. It has no timer and does no I/O. */
export class Schedule<Item> {
  /** The turns that were taken and not settled. */
  running = 0
  readonly #options: ScheduleOptions
  readonly #lanes = new Map<string | undefined, Lane<Item>>()
  /** The lane with the oldest message is last. */
  readonly #ready: Lane<Item>[] = []
  /** With the time at which each is ready again. */
  readonly #resting = new Map<Lane<Item>, number>()
  #nextDueMs = Infinity
  #added = 0
  #leftApart = 0

  constructor(options: ScheduleOptions) {
    this.#options = options
  }

  /** When a resting message is next ready, or `Infinity`. */
  get nextDueMs(): number {
    return this.#nextDueMs
  }

  add(item: Item, key: string | undefined, isAlone = false): void {
    const lane = this.#lanes.get(key) ?? { key, entries: [] }
    if (key !== undefined) this.#lanes.set(key, lane)
    const counts = { attempts: 0, failures: 0, busyAnswers: 0 }
    lane.entries.push({ item, number: this.#added++, lane, ...counts, isAlone, isDead: false })
    if (lane.entries.length === 1) this.#makeReady(lane)
  }

  /** The next turn: messages for one transaction, in their keys' order. Empty if none may start. */
  take(nowMs: number): Entry<Item>[] {
    if (nowMs >= this.#nextDueMs) this.#wake(nowMs)
    const turn: Entry<Item>[] = []
    if (this.running === this.#options.concurrency || this.#ready.length === 0) return turn
    this.running++
    const [oldest] = this.#ready[this.#ready.length - 1].entries
    if (oldest.isAlone || this.#leftApart > 0) {
      this.#leftApart = Math.max(0, this.#leftApart - 1)
      this.#ready.pop()
      return [oldest]
    }
    const { groupSize } = this.#options
    for (let at = this.#ready.length - 1; at >= 0 && turn.length < groupSize; at--) {
      const { entries } = this.#ready[at]
      if (entries[0].isAlone) continue
      this.#ready.splice(at, 1)
      for (const entry of entries) {
        if (entry.isAlone || turn.length === groupSize) break
        turn.push(entry)
      }
    }
    return turn
  }

  /** Ends a turn, with a result for each of its messages. */
  settle(turn: Entry<Item>[], results: Result[], nowMs: number): void {
    this.running--
    const pauses = new Map<Lane<Item>, number>()
    turn.forEach((entry, at) => {
      const pauseMs = this.#apply(entry, results[at], turn.length > 1)
      // Only a lane's first message can hold it up: those before a failed one may still commit.
      if (entry.lane.entries[0] === entry) pauses.set(entry.lane, pauseMs)
      else if (!pauses.has(entry.lane)) pauses.set(entry.lane, 0)
    })
    for (const [lane, pauseMs] of pauses) {
      if (lane.entries.length === 0) this.#lanes.delete(lane.key)
      else if (pauseMs === 0) this.#makeReady(lane)
      else this.#rest(lane, nowMs + pauseMs)
    }
    const isNobodysFault = results.every((result) => result === 'undone' || result === 'skipped')
    if (isNobodysFault) this.#leftApart = GROUPS_APART * this.#options.groupSize
  }

  /** Gives the pause before the message's next turn. */
  #apply(entry: Entry<Item>, result: Result, wasInGroup: boolean): number {
    if (result === 'done') entry.lane.entries.splice(entry.lane.entries.indexOf(entry), 1)
    if (result === 'done' || result === 'skipped') return 0
    // After an outage too, which one message or the group's size may have brought on.
    entry.isAlone = true
    if (result === 'outage') return this.#options.backoffMs(++entry.failures)
    if (result === 'undone') return 0
    if (result === 'busy') {
      const [shortestMs, longestMs] = BUSY_PAUSE_MS
      const pauseMs = Math.min(shortestMs * 2 ** entry.busyAnswers++, longestMs)
      return pauseMs * (1 - this.#options.random() / 2)
    }
    // The last attempt is made alone, in case sharing a transaction was what failed.
    const isSpent = ++entry.attempts >= this.#options.maxAttempts
    entry.isDead = result === 'failed-for-good' || (isSpent && !wasInGroup)
    return entry.isDead ? 0 : this.#options.backoffMs(++entry.failures)
  }

  #makeReady(lane: Lane<Item>): void {
    const { number } = lane.entries[0]
    const at = this.#ready.findIndex(({ entries }) => entries[0].number < number)
    this.#ready.splice(at === -1 ? this.#ready.length : at, 0, lane)
  }

  #rest(lane: Lane<Item>, dueMs: number): void {
    this.#resting.set(lane, dueMs)
    this.#nextDueMs = Math.min(this.#nextDueMs, dueMs)
  }

  #wake(nowMs: number): void {
    this.#nextDueMs = Infinity
    for (const [lane, dueMs] of this.#resting) {
      if (dueMs > nowMs) this.#nextDueMs = Math.min(this.#nextDueMs, dueMs)
      else if (this.#resting.delete(lane)) this.#makeReady(lane)
    }
  }
}

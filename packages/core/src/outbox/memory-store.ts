import { TimeHeap } from '../keys/time-heap.js'
import { sizeOf } from './messages.js'
import {
  DEAD_LETTER_DELAY_MS,
  type ExchangeReply,
  type ExchangeRequest,
  MOST_READ_BYTES,
  type NewMessage,
  type OpenOutboxStore,
  type OutboxStats,
  type Page,
  type Retried,
  type StoredMessage,
} from './outbox-store.js'

const MOST_BYTES = 512 * 2 ** 20
/** What a message takes besides its contents. */
const ROW_BYTES = 320

/** An Outbox in memory holds all that it may. New messages are refused until some are done. */
export class OutboxFullError extends Error {
  override name = 'OutboxFullError'
}

interface Row {
  message: StoredMessage
  readonly addedAtMs: number
  dueAtMs: number
  isDead: boolean
  /** It stays in its key's line until that reaches it, and no sender holds it. */
  isRemoved: boolean
  isHeld: boolean
  hasTurn: boolean
  /** Its place in `#queue`. Entries with an earlier ticket are stale. */
  ticket: number | undefined
  nextOfKey: Row | undefined
}

export class MemoryOutboxStore implements OpenOutboxStore {
  readonly #now: () => number
  /** By id, in the order of `seq`. */
  readonly #rows = new Map<string, Row>()
  readonly #lastOfKey = new Map<string, Row>()
  /** The rows that can be taken, once they are due. */
  readonly #queue = new TimeHeap()
  readonly #queued = new Map<number, Row>()
  readonly #leases = new Map<string, { untilMs: number; held: Map<number, Row> }>()
  #lastSeq = 0
  #lastTicket = 0
  #bytes = 0

  constructor(now = (): number => performance.now()) {
    this.#now = now
  }

  add(messages: NewMessage[], transaction: object | undefined): void {
    if (transaction !== undefined) {
      throw new TypeError(
        'An Outbox in memory cannot join a transaction, whose rollback would not undo it: give it a store',
      )
    }
    const fresh = messages.filter(({ id }) => !this.#rows.has(id))
    const bytes = fresh.reduce((sum, message) => sum + sizeOf(message) + ROW_BYTES, this.#bytes)
    if (bytes > MOST_BYTES) throw new OutboxFullError('An Outbox in memory holds at most 512 MiB')
    this.#bytes = bytes
    const nowMs = this.#now()
    for (const [index, message] of fresh.entries()) {
      const { id, key, to, body, attempts, lastError, delayMs, isDead } = message
      const before = key === undefined ? undefined : this.#lastOfKey.get(key)
      const row: Row = {
        message: { seq: ++this.#lastSeq, id, key, to, body, attempts, lastError },
        addedAtMs: nowMs,
        // A nanosecond apart, since the heap would shuffle equal times.
        dueAtMs: nowMs + delayMs - (fresh.length - index) * 1e-6,
        isDead,
        isRemoved: false,
        isHeld: false,
        hasTurn: before === undefined,
        ticket: undefined,
        nextOfKey: undefined,
      }
      this.#rows.set(id, row)
      if (before) before.nextOfKey = row
      if (key !== undefined) this.#lastOfKey.set(key, row)
      this.#place(row)
    }
  }

  exchange({ sender, leaseMs, done, failed, keep, limit }: ExchangeRequest): ExchangeReply {
    const nowMs = this.#now()
    const before = this.#leases.get(sender)?.held ?? new Map<number, Row>()
    this.#leases.delete(sender)
    for (const [other, { untilMs, held }] of this.#leases) {
      if (untilMs > nowMs) continue
      this.#leases.delete(other)
      for (const row of held.values()) this.#letGo(row)
    }
    for (const seq of done) this.#remove(before.get(seq))
    for (const { seq, attempts, lastError, delayMs } of failed) {
      const row = before.get(seq)
      if (!row) continue
      row.message = { ...row.message, attempts, lastError }
      row.isDead = delayMs === undefined
      row.dueAtMs = nowMs + (delayMs ?? 0)
    }
    const kept = new Set(keep)
    const held = new Map<number, Row>()
    for (const [seq, row] of before) {
      if (kept.has(seq)) held.set(seq, row)
      else this.#letGo(row)
    }
    const taken = readUpTo(limit, this.#takeDue(nowMs, held))
    if (held.size > 0) this.#leases.set(sender, { untilMs: nowMs + leaseMs, held })
    const hasMore = this.#queue.size > 0 && this.#queue.firstTime <= nowMs
    return { taken, lost: keep.filter((seq) => !before.has(seq)), hasMore }
  }

  remove(ids: string[]): string[] {
    return ids.filter((id) => this.#remove(this.#rows.get(id)))
  }

  retry(id: string): Retried {
    const row = this.#rows.get(id)
    if (!row) return false
    if (isDeadLetter(row)) return 'dead-letter'
    if (row.isDead) row.message = { ...row.message, attempts: 0 }
    row.isDead = false
    this.#makeDue(row)
    return true
  }

  hasDeadLetter(id: string, to: string | undefined): boolean {
    const row = this.#rows.get(id)
    return row !== undefined && isDeadLetter(row) && row.message.to === to
  }

  sendNow(to: string): number {
    const nowMs = this.#now()
    let count = 0
    for (const row of this.#rows.values()) {
      if (row.message.to !== to || row.isDead || row.dueAtMs <= nowMs) continue
      this.#makeDue(row)
      count++
    }
    return count
  }

  list({ state, afterSeq, limit }: Page): StoredMessage[] {
    return readUpTo(limit, this.#after(afterSeq, state === 'dead'))
  }

  stats(): OutboxStats {
    const stats = { pending: 0, dead: 0, oldestAgeMs: 0 }
    for (const { isDead, addedAtMs } of this.#rows.values()) {
      if (isDead) stats.dead++
      else if (stats.pending++ === 0) stats.oldestAgeMs = Math.round(this.#now() - addedAtMs)
    }
    return stats
  }

  *#after(seq: number, isDead: boolean): Generator<Row> {
    for (const row of this.#rows.values()) {
      if (row.message.seq > seq && row.isDead === isDead) yield row
    }
  }

  *#takeDue(nowMs: number, held: Map<number, Row>): Generator<Row> {
    while (this.#queue.size > 0 && this.#queue.firstTime <= nowMs) {
      const row = this.#queued.get(this.#queue.firstSlot)
      this.#queue.pop()
      if (!row) continue
      row.isHeld = true
      this.#place(row)
      held.set(row.message.seq, row)
      yield row
    }
  }

  #remove(row: Row | undefined): boolean {
    if (!row || row.isRemoved) return false
    row.isRemoved = true
    this.#rows.delete(row.message.id)
    this.#bytes -= sizeOf(row.message) + ROW_BYTES
    // It may stay in its key's line for long.
    row.message = { ...row.message, body: '' }
    this.#place(row)
    return true
  }

  #makeDue(row: Row): void {
    row.dueAtMs = Math.min(row.dueAtMs, this.#now())
    this.#place(row)
  }

  #letGo(row: Row): void {
    row.isHeld = false
    this.#place(row)
  }

  /** After any change of a row, this puts it in or out of the queue, or passes its turn on. */
  #place(row: Row): void {
    if (row.ticket !== undefined) this.#queued.delete(row.ticket)
    row.ticket = undefined
    if (!row.hasTurn || row.isHeld) return
    if (row.isRemoved) this.#passTurn(row)
    else if (!row.isDead) {
      row.ticket = this.#lastTicket = (this.#lastTicket + 1) | 0
      this.#queued.set(row.ticket, row)
      this.#queue.push(row.dueAtMs, row.ticket)
    }
  }

  #passTurn(row: Row): void {
    let next = row.nextOfKey
    while (next?.isRemoved) next = next.nextOfKey
    if (next) {
      next.hasTurn = true
      this.#place(next)
    } else if (row.message.key !== undefined) this.#lastOfKey.delete(row.message.key)
  }
}

/** It asks `rows` for none that it does not give. */
function readUpTo(limit: number, rows: Iterable<Row>): StoredMessage[] {
  const messages: StoredMessage[] = []
  if (limit === 0) return messages
  let bytes = 0
  for (const { message } of rows) {
    bytes += message.body.length
    if (messages.push(message) === limit || bytes >= MOST_READ_BYTES) break
  }
  return messages
}

function isDeadLetter(row: Row): boolean {
  return row.isDead && row.dueAtMs - row.addedAtMs > DEAD_LETTER_DELAY_MS / 2
}

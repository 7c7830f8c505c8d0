import {
  DEAD_LETTER_DELAY_MS,
  type Failure,
  MOST_READ_BYTES,
  type NewMessage,
  type OutboxStats,
  type Page,
  type Retried,
  type StoredMessage,
} from '../../outbox/outbox-store.js'
import { decodeId, encodeId } from '../sql/layout.js'
import { columns, prepareAll, type SqliteDatabase, type SqliteStatement } from './driver.js'
import { IS_READY } from './outbox-schema.js'

/** Processes may read the clock this far apart. A time further ahead is of a clock since set back. */
const CLOCK_SLACK_MS = 1000
const MESSAGE = 'seq, id, key, recipient, body, attempts, last_error'

type Name = Uint8Array | null
type MessageRow = [number, Uint8Array, Name, Name, string | Uint8Array, number, string | null]

/** `namespace` is a literal of SQL. */
function statementsOf(namespace: string) {
  const ours = `namespace = ${namespace}`
  const from = (index: string): string =>
    `FROM softstate_outbox INDEXED BY softstate_outbox_${index} WHERE ${ours}`
  const due = `${from('due')} AND ${IS_READY} AND due_at <= ?`
  const timedAhead = `${from('timed')} AND ${IS_READY} AND timed_at > ?`
  const inState = `${from('state')} AND id IS NOT NULL AND is_dead =`
  const update = 'UPDATE softstate_outbox SET'
  const deadLetter = `SELECT 1 ${from('id')} AND id = ? AND is_dead
    AND due_at - added_at > ${DEAD_LETTER_DELAY_MS / 2}`
  return {
    // `node:sqlite` binds some empty arrays as null.
    add: `INSERT INTO softstate_outbox (namespace, id, key, recipient, has_turn, is_dead, added_at,
        due_at, timed_at, attempts, last_error, body)
      VALUES (${namespace}, ?, ?, ?, NOT EXISTS (SELECT 1 ${from('key')} AND key = ?),
        ?, ?, ?, ?, ?, ?, coalesce(?, x''))
      ON CONFLICT DO NOTHING`,
    hasDue: `SELECT 1 WHERE EXISTS (SELECT 1 ${due}) OR EXISTS (SELECT 1 ${timedAhead})`,
    findDue: `SELECT ${MESSAGE} ${due} ORDER BY due_at, seq`,
    findTimedAhead: `SELECT ${MESSAGE} ${timedAhead} ORDER BY timed_at, seq`,
    findHeld: 'SELECT seq, key, id IS NULL AS is_removed FROM softstate_outbox WHERE holder = ?',
    find: `SELECT seq, key, holder ${from('id')} AND id = ?`,
    setHolder: `${update} holder = ? WHERE seq = ?`,
    fail: `${update} attempts = ?, last_error = ?, is_dead = ?, due_at = ?, timed_at = ? WHERE seq = ?`,
    hide: `${update} id = NULL, recipient = NULL, body = x'' WHERE seq = ?`,
    delete: 'DELETE FROM softstate_outbox WHERE seq = ?',
    giveTurn: `${update} has_turn = 1
      WHERE seq = (SELECT min(seq) ${from('key')} AND key = ?) AND NOT has_turn`,
    isDeadLetter: deadLetter,
    isDeadLetterTo: `${deadLetter} AND recipient IS ?`,
    retry: `${update} due_at = min(due_at, ?), timed_at = ?, attempts = attempts * (NOT is_dead),
      is_dead = 0 WHERE ${ours} AND id = ?`,
    sendNow: `${update} due_at = ?, timed_at = ? WHERE seq IN (
      SELECT seq ${from('recipient')} AND recipient = ? AND due_at > ? AND NOT is_dead)`,
    list: `SELECT ${MESSAGE} ${inState} ? AND seq > ? ORDER BY seq`,
    stats: `SELECT (SELECT count(*) ${inState} 0) AS pending, (SELECT count(*) ${inState} 1) AS dead,
      (SELECT added_at ${inState} 0 ORDER BY seq LIMIT 1) AS oldest`,
  }
}

export interface HeldMessage {
  key: Name
  isRemoved: boolean
}

/**
 * One namespace's messages. It begins no transaction. SQLite has one writer at a time, so `seq` is the
 * order of the commits, and a key's turn is always with its lowest.
 *
 * `timed_at` is when `due_at` was reckoned. If that lies ahead, the clock was set back, and the message
 * is due at once. A `delayMs` is for a time of day, so it has none, and is never cut short by this.
 */
export class OutboxTable {
  readonly #statements: Record<keyof ReturnType<typeof statementsOf>, SqliteStatement>

  constructor(database: SqliteDatabase, namespace: string) {
    this.#statements = prepareAll(database, statementsOf(namespace))
  }

  add(messages: NewMessage[], nowMs: number): void {
    for (const { id, key, to, body, delayMs, isDead, attempts, lastError = null } of messages) {
      const storedKey = encodeName(key)
      const names = [encodeId(id), storedKey, encodeName(to), storedKey]
      const times = [nowMs, nowMs + delayMs, delayMs > 0 ? null : nowMs]
      this.#statements.add.run(...names, Number(isDead), ...times, attempts, lastError, body)
    }
  }

  hasDue(nowMs: number): boolean {
    return this.#statements.hasDue.get(nowMs, nowMs + CLOCK_SLACK_MS) !== undefined
  }

  take(holder: number, limit: number, nowMs: number): StoredMessage[] {
    const { findDue, findTimedAhead, setHolder } = this.#statements
    if (limit === 0) return []
    let taken = readUpTo(limit, findTimedAhead.iterate(nowMs + CLOCK_SLACK_MS))
    if (taken.length === 0) taken = readUpTo(limit, findDue.iterate(nowMs))
    for (const { seq } of taken) setHolder.run(holder, seq)
    return taken
  }

  /** By `seq`. */
  heldBy(holder: number): Map<number, HeldMessage> {
    const rows = this.#statements.findHeld.all(holder).map((row) => {
      const [seq, key, isRemoved] = columns(row) as [number, Name, number]
      return [Number(seq), { key, isRemoved: Boolean(isRemoved) }] as const
    })
    return new Map(rows)
  }

  letGo(seq: number, { key, isRemoved }: HeldMessage): void {
    if (isRemoved) this.#delete(seq, key)
    else this.#statements.setHolder.run(null, seq)
  }

  fail({ seq, attempts, lastError, delayMs }: Failure, nowMs: number): void {
    const isDead = Number(delayMs === undefined)
    this.#statements.fail.run(attempts, lastError, isDead, nowMs + (delayMs ?? 0), nowMs, seq)
  }

  /** One that a sender holds keeps its row, without an id, so that its key's turn stays. */
  remove(id: string): boolean {
    const [seq, key = null, holder] = columns<[number, Name, number | null]>(
      this.#statements.find.get(encodeId(id)),
    )
    if (seq === undefined) return false
    if (holder === null) this.#delete(seq, key)
    else this.#statements.hide.run(seq)
    return true
  }

  retry(id: string, nowMs: number): Retried {
    if (this.#statements.isDeadLetter.get(encodeId(id)) !== undefined) return 'dead-letter'
    return this.#statements.retry.run(nowMs, nowMs, encodeId(id)).changes > 0
  }

  hasDeadLetter(id: string, to: string | undefined): boolean {
    const recipient = to === undefined ? null : encodeId(to)
    return this.#statements.isDeadLetterTo.get(encodeId(id), recipient) !== undefined
  }

  sendNow(to: string, nowMs: number): number {
    return Number(this.#statements.sendNow.run(nowMs, nowMs, encodeId(to), nowMs).changes)
  }

  list({ state, afterSeq, limit }: Page): StoredMessage[] {
    return readUpTo(limit, this.#statements.list.iterate(Number(state === 'dead'), afterSeq))
  }

  stats(nowMs: number): OutboxStats {
    const [pending, dead, oldestMs] = columns<number[]>(this.#statements.stats.get())
    const oldestAgeMs = Math.max(0, nowMs - (oldestMs ?? nowMs))
    return { pending: Number(pending), dead: Number(dead), oldestAgeMs }
  }

  #delete(seq: number, key: Name): void {
    this.#statements.delete.run(seq)
    if (key !== null) this.#statements.giveTurn.run(key)
  }
}

function readUpTo(limit: number, rows: Iterable<unknown>): StoredMessage[] {
  const messages: StoredMessage[] = []
  let bytes = 0
  for (const row of rows) {
    const [seq, id, key, to, body, attempts, lastError] = columns(row) as MessageRow
    messages.push({
      seq: Number(seq),
      id: decodeId(id),
      key: key === null ? undefined : decodeId(key),
      to: to === null ? undefined : decodeId(to),
      body,
      attempts: Number(attempts),
      lastError: lastError ?? undefined,
    })
    bytes += body.length
    if (messages.length === limit || bytes >= MOST_READ_BYTES) break
  }
  return messages
}

function encodeName(name: string | undefined): Name {
  return name === undefined ? null : encodeId(name)
}

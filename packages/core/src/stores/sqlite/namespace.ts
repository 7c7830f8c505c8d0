import type { StoreSettings } from '../../inbox/seen-store.js'
import { decodeSettings } from '../sql/layout.js'
import { namespaceNumber } from '../sql/namespace-number.js'
import { expiryOf, type RetentionPeriod, withRetention } from '../sql/retentions.js'
import { columns, firstColumn, type SqliteDatabase, type SqliteStatement } from './driver.js'
import { damaged, hasRows } from './migrate.js'

/** Dropping spent periods takes a search of the namespace's rows, so it waits for this many. */
const PERIODS_PER_PRUNING = 32

/** When a row expires, given its `seen_at` and `kept_until`. */
export type ExpiryRule = (seenAtMs: number | null, keptUntilMs: number) => number

/** One namespace's settings, and the retentions that it has had. It begins no transaction. */
export class Namespace {
  readonly number: number
  readonly #database: SqliteDatabase
  readonly #name: string
  readonly #findPeriods: SqliteStatement

  constructor(database: SqliteDatabase, name: string) {
    this.#database = database
    this.#name = name
    const find = database.prepare('SELECT number FROM softstate_namespaces WHERE name = ?')
    const [number] = columns(find.get(name))
    // Only version 1 gave out positive numbers, which no name leads back to.
    if (
      !hasRows(database, 'softstate_namespaces') &&
      hasRows(database, 'softstate_seen WHERE namespace > 0')
    ) {
      throw damaged('softstate_namespaces has lost the rows that say whose the stored ids are')
    }
    this.number = Number(number ?? freeNumber(database, name))
    this.#findPeriods = database.prepare(
      `SELECT listed_from, periods FROM softstate_retentions WHERE namespace = ${this.number}`,
    )
  }

  /** Merges with the stored ones, which it returns, so processes undo none of each other's changes. */
  storeSettings(changes: Partial<StoreSettings>): Partial<StoreSettings> {
    const database = this.#database
    const where = `WHERE number = ${this.number}`
    database
      .prepare(
        'INSERT INTO softstate_namespaces (number, name) VALUES (?, ?) ON CONFLICT (name) DO NOTHING',
      )
      .run(this.number, this.#name)
    const [json] = firstColumn(database, `SELECT settings FROM softstate_namespaces ${where}`)
    const before = decodeSettings(`${json}`)
    database
      .prepare(`UPDATE softstate_namespaces SET settings = ? ${where}`)
      .run(JSON.stringify({ ...before, ...changes }))
    return before
  }

  /** `earlierMs` is what the stored ids were given, for a namespace that lists no retention yet. */
  startRetention(retentionMs: number, earlierMs: number, nowMs: number): void {
    const { fromMs = nowMs, periods } = this.#readPeriods()
    const listed = periods.length > 0 ? periods : withRetention([], earlierMs, nowMs)
    const earliestMs =
      listed.length % PERIODS_PER_PRUNING === 0 ? this.#findEarliestMs(nowMs) : -Infinity
    this.#writePeriods(fromMs, withRetention(listed, retentionMs, nowMs, earliestMs))
  }

  /** Undefined while no retention has changed, so that `kept_until` alone decides. */
  readExpiryRule(): ExpiryRule | undefined {
    const { fromMs = 0, periods } = this.#readPeriods()
    if (periods.every(({ since }) => since === null)) return undefined
    // A row of version 1 does not say when it was seen, but that was before the list began.
    return (seenAtMs, keptUntilMs) => expiryOf(periods, seenAtMs ?? fromMs, keptUntilMs)
  }

  /** Moves the times up to `untilMs` along with a clock that was set forward. */
  postpone(untilMs: number, byMs: number): void {
    const { fromMs, periods } = this.#readPeriods()
    if (fromMs === undefined) return
    const move = (timeMs: number): number => (timeMs <= untilMs ? timeMs + byMs : timeMs)
    const moved = periods.map(({ since, until, ms }) => ({
      since: since && move(since),
      until: until && move(until),
      ms,
    }))
    this.#writePeriods(move(fromMs), moved)
  }

  #findEarliestMs(nowMs: number): number {
    const sql = `SELECT min(kept_until) FROM softstate_seen WHERE namespace = ${this.number}`
    return Number(firstColumn(this.#database, sql)[0] ?? nowMs)
  }

  #readPeriods(): { fromMs: number | undefined; periods: RetentionPeriod[] } {
    const [fromMs, json = '[]'] = columns<[number, string]>(this.#findPeriods.get())
    try {
      return { fromMs, periods: [...JSON.parse(json)] }
    } catch {
      throw damaged("This namespace's periods in softstate_retentions are not valid")
    }
  }

  #writePeriods(fromMs: number, periods: RetentionPeriod[]): void {
    this.#database
      .prepare('INSERT OR REPLACE INTO softstate_retentions VALUES (?, ?, ?)')
      .run(this.number, fromMs, JSON.stringify(periods))
  }
}

function freeNumber(database: SqliteDatabase, name: string): number {
  for (let attempt = 0; ; attempt++) {
    const number = namespaceNumber(name, attempt)
    if (!hasRows(database, `softstate_namespaces WHERE number = ${number}`)) return number
  }
}

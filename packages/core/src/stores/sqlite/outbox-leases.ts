import type { ExchangeReply, ExchangeRequest } from '../../outbox/outbox-store.js'
import { columns, prepareAll, type SqliteDatabase, type SqliteStatement } from './driver.js'
import type { HeldMessage, OutboxTable } from './outbox-table.js'

/** `namespace` is a literal of SQL. */
function statementsOf(namespace: string) {
  const table = 'softstate_outbox_senders'
  return {
    list: `SELECT number, sender, renewed_at, lease_ms FROM ${table} WHERE namespace = ${namespace}`,
    add: `INSERT INTO ${table} (namespace, sender, renewed_at, lease_ms) VALUES (${namespace}, ?, ?, ?)`,
    renew: `UPDATE ${table} SET renewed_at = ?, lease_ms = coalesce(?, lease_ms) WHERE number = ?`,
    end: `DELETE FROM ${table} WHERE number = ?`,
  }
}

interface Lease {
  number: number
  sender: string
  hasRunOut: boolean
  /** It was renewed by a clock that has since been set back. */
  isAhead: boolean
}

/** One namespace's senders, of which each has a row while it holds messages. It begins no transaction. */
export class OutboxLeases {
  readonly #messages: OutboxTable
  readonly #statements: Record<keyof ReturnType<typeof statementsOf>, SqliteStatement>

  constructor(database: SqliteDatabase, namespace: string, messages: OutboxTable) {
    this.#messages = messages
    this.#statements = prepareAll(database, statementsOf(namespace))
  }

  /** The reply, if the request would change nothing. So an idle sender never takes the write lock. */
  idleReply({ sender, keep, limit }: ExchangeRequest, nowMs: number): ExchangeReply | undefined {
    const leases = this.#list(nowMs)
    if (leases.some((each) => each.sender === sender || each.hasRunOut || each.isAhead)) return
    const hasMore = this.#messages.hasDue(nowMs)
    return hasMore && limit > 0 ? undefined : { taken: [], lost: keep, hasMore }
  }

  exchange(request: ExchangeRequest, nowMs: number): ExchangeReply {
    const { add, renew, end } = this.#statements
    const { sender, leaseMs, keep, limit } = request
    const messages = this.#messages
    const leases = this.#list(nowMs)
    for (const lease of leases) if (lease.sender !== sender) this.#review(lease, nowMs)
    const number =
      leases.find((lease) => lease.sender === sender)?.number ??
      Number(add.run(sender, nowMs, leaseMs).lastInsertRowid)
    const held = this.#settle(messages.heldBy(number), request, nowMs)
    const lost = keep.filter((seq) => !held.has(seq))
    const taken = messages.take(number, limit, nowMs)
    if (held.size + taken.length > 0) renew.run(nowMs, leaseMs, number)
    else end.run(number)
    return { taken, lost, hasMore: messages.hasDue(nowMs) }
  }

  /** Gives those that the sender still holds. */
  #settle(
    held: Map<number, HeldMessage>,
    { done, failed, keep }: ExchangeRequest,
    nowMs: number,
  ): Map<number, HeldMessage> {
    for (const failure of failed) if (held.has(failure.seq)) this.#messages.fail(failure, nowMs)
    const [finished, kept] = [new Set(done), new Set(keep)]
    for (const [seq, { key, isRemoved }] of held) {
      if (kept.has(seq)) continue
      this.#messages.letGo(seq, { key, isRemoved: isRemoved || finished.has(seq) })
      held.delete(seq)
    }
    return held
  }

  /** Another sender's lease. One that lies ahead starts again, since its sender may be alive. */
  #review({ number, hasRunOut, isAhead }: Lease, nowMs: number): void {
    if (isAhead) this.#statements.renew.run(nowMs, null, number)
    if (!hasRunOut) return
    for (const [seq, message] of this.#messages.heldBy(number)) this.#messages.letGo(seq, message)
    this.#statements.end.run(number)
  }

  #list(nowMs: number): Lease[] {
    return this.#statements.list.all().map((row) => {
      const [number, sender, renewedMs, leaseMs] = columns(row) as [number, string, number, number]
      const hasRunOut = renewedMs + leaseMs <= nowMs
      return { number: Number(number), sender, hasRunOut, isAhead: renewedMs > nowMs }
    })
  }
}

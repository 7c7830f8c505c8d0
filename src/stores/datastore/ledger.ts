import type { MessageId } from '@softstate/core'
import { type Claim, type Ledger, type LedgerContext, MemoryLedger } from '@softstate/core/internal'
import { Journal } from './journal.js'
import type { SegmentStore } from './segment-store.js'

/** What arrived while the write before it was under way. */
interface Group {
  ids: MessageId[]
  arrivals: number
  handled: MessageId[]
  sent: MessageId[]
  stored: Promise<void>
}

/** Answers from memory, and counts an id as handled only once the journal holds it. */
export class DatastoreLedger implements Ledger {
  readonly #context: LedgerContext
  readonly #memory: MemoryLedger
  readonly #segments: SegmentStore
  readonly #journal: Journal
  #group: Group | undefined
  #lastTurn: Promise<unknown> = Promise.resolve()

  constructor(segments: SegmentStore, context: LedgerContext) {
    this.#context = context
    this.#memory = new MemoryLedger(context.seen)
    this.#segments = segments
    this.#journal = new Journal(segments, context)
  }

  async open(): Promise<void> {
    await this.#journal.restore()
    await this.#segments.takeOver()
    await this.#journal.trim()
    await this.#journal.tidy()
  }

  claim(ids: MessageId[]): Claim | Promise<Claim> {
    // No handler runs for a message that could not be recorded.
    if (this.#segments.failure) throw this.#segments.failure
    const claim = this.#memory.claim(ids, this.#commit)
    return this.#renews ? this.#storeRenewals(claim, ids) : claim
  }

  recordSent(id: MessageId): void | Promise<void> {
    const { seen } = this.#context
    const isNew = seen.markSeenLocal(id)
    if (!isNew && !seen.isLocal(id) && !this.#renews) return
    const group = this.#join([id])
    group.sent.push(id)
    // The commit counts a claimed id. Counted twice, it would push a live one off the store.
    if (isNew && !this.#memory.isClaimed(id)) group.arrivals++
    return group.stored
  }

  reconfigure(): Promise<void> {
    return this.#inTurn(() => this.#journal.rewrite())
  }

  async close(): Promise<void> {
    const lastTurn = this.#inTurn(async () => {
      await this.#journal.trim()
      await this.#segments.writeHead()
    })
    // Every handled id is stored already, and the next open does what this could not.
    await lastTurn.catch(() => {})
    await this.#lastTurn
  }

  get #renews(): boolean {
    return this.#context.seen.settings.expiry === 'last-seen'
  }

  readonly #commit = (ids: MessageId[]): Promise<void> => {
    const group = this.#join(ids)
    for (const id of ids) group.handled.push(id)
    group.arrivals += ids.length
    return group.stored
  }

  async #storeRenewals(claim: Claim, ids: MessageId[]): Promise<Claim> {
    const { verdicts } = claim
    const { seen } = this.#context
    const renewed = ids.filter((id, at) => verdicts[at] === 'duplicate' && !seen.isLocal(id))
    try {
      if (renewed.length > 0) await this.#join(renewed).stored
      return claim
    } catch (error) {
      this.#memory.release(ids.filter((_, at) => verdicts[at] === 'claimed'))
      throw error
    }
  }

  #join(ids: MessageId[]): Group {
    this.#group ??= this.#startGroup()
    for (const id of ids) this.#group.ids.push(id)
    return this.#group
  }

  #startGroup(): Group {
    const write = async (): Promise<void> => {
      this.#group = undefined
      const seenAtMs = this.#context.now()
      const entries = group.ids.map((id) => ({ id, seenAtMs }))
      await this.#journal.append(entries, group.arrivals)
      this.#memory.commit(group.handled)
      for (const id of group.sent) this.#memory.recordSent(id)
    }
    const giveUp = (): void => {
      if (this.#group === group) this.#group = undefined
      this.#memory.release(group.handled)
    }
    const stored = this.#inTurn(write, giveUp)
    const group: Group = { ids: [], arrivals: 0, handled: [], sent: [], stored }
    return group
  }

  /** Runs `write` after all earlier ones. Tidying follows it, and its caller need not wait. */
  #inTurn(write: () => Promise<void>, onFailure?: () => void): Promise<void> {
    const turn = this.#lastTurn.then(async () => {
      try {
        await this.#segments.checkOwner()
        await write()
      } catch (error) {
        onFailure?.()
        throw error
      }
    })
    // A failed tidy loses nothing, and is tried again after the next write.
    this.#lastTurn = turn.then(() => this.#journal.tidy()).catch(() => {})
    return turn
  }
}

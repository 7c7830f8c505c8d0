import { randomUUID } from 'node:crypto'
import { expect, onTestFinished, vi } from 'vitest'
import { Outbox, type OutboxStore } from '../../packages/core/src/index.js'

/** What a kind of store gives the suite. */
export interface Backend {
  /** Stores of one namespace share their messages, as two processes would. */
  store(namespace: string): OutboxStore
  /** Commits when `work` ends, and rolls back if it throws. Absent in memory. */
  transact?(work: (transaction: never) => unknown): unknown
  /** Whether `transact` calls and ends `work` synchronously. */
  isSynchronous?: boolean
  /** Whether other calls go on while a transaction is open. */
  hasConcurrentTransactions?: boolean
}

export const QUICK = { backoff: { firstMs: 2, maxMs: 2 } }
export const NEVER = { backoff: { firstMs: 3_600_000 } }
export const HOUR_MS = 3_600_000

export const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 })
export const range = (count) => Array.from({ length: count }, (_, index) => index)
export const idsOf = (messages) => messages.map(({ id }) => id)
export const withIds = (ids, rest = {}) => ids.map((id) => ({ id, body: null, ...rest }))
export const refuse = () => {
  throw new Error('refused')
}

export function gate() {
  let open = (_?: unknown) => {}
  const opened = new Promise((resolve) => {
    open = resolve
  })
  return { open, opened }
}

export async function openOutbox(store?: OutboxStore) {
  const outbox = await Outbox.open({ store })
  onTestFinished(() => outbox.close())
  return outbox
}

/** A namespace of its own. `open` gives another Outbox on it. */
export async function startTrial(backend: Backend) {
  const namespace = randomUUID()
  const open = () => openOutbox(backend.store(namespace))
  const outbox = await open()
  /** Every call of `send`, in order. */
  const sent = []
  const deliver = (send = (..._) => {}, options = {}, on = outbox) =>
    on.deliver((message, context) => {
      sent.push(message)
      return send(message, context)
    }, options)
  const counted = (counts) => until(async () => expect(await outbox.stats()).toMatchObject(counts))
  /** Once a message added now has been sent, so has all that was due before. */
  async function settle() {
    const id = await outbox.add({ body: 'probe' })
    await until(() => expect(idsOf(sent)).toContain(id))
    sent.splice(idsOf(sent).indexOf(id), 1)
    await outbox.discard(id)
  }
  return { namespace, outbox, open, sent, deliver, counted, settle }
}

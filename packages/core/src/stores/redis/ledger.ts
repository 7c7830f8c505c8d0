import type { MessageId } from '../../dedup/config.js'
import type { Deduplicator } from '../../dedup/deduplicator.js'
import type { Claim, Ledger, Verdict } from '../../inbox/seen-store.js'
import { StoreDamagedError, StoreFailedError, StoreVersionError } from '../../inbox/store-errors.js'
import { CLAIM_PREFIX, FORMAT, formatKey, HANDLED, idKey } from './layout.js'
import { Lease } from './lease.js'
import type { Pipeline } from './pipeline.js'

/**
 * One key for each id. A new id costs two plain commands and a duplicate one; scripts run only when
 * a handler fails or is slow.
 */
export class RedisLedger implements Ledger {
  readonly #pipeline: Pipeline
  readonly #namespace: string
  readonly #leaseMs: number
  /** Only this process's own sent ids: for all others, the server alone decides. */
  readonly #sent: Deduplicator

  constructor(pipeline: Pipeline, encodedNamespace: string, leaseMs: number, sent: Deduplicator) {
    this.#pipeline = pipeline
    this.#namespace = encodedNamespace
    this.#leaseMs = leaseMs
    this.#sent = sent
  }

  async open(): Promise<void> {
    const key = formatKey(this.#namespace)
    const [format] = await this.#pipeline
      .each([key], () => ['SET', key, FORMAT, 'NX', 'GET'])
      .catch((error: Error) => {
        // Older servers do not take NX and GET together.
        if (!error.message.includes('syntax error')) throw error
        throw new StoreFailedError('The server must be Redis 7.0 or later', error.cause)
      })
    if (format === null || format === FORMAT) return
    if (!(Number(format) > Number(FORMAT))) throw damaged(key)
    throw new StoreVersionError(
      `${key} says format ${format}, and this softstate reads format ${FORMAT}: upgrade it`,
    )
  }

  async claim(ids: MessageId[]): Promise<Claim> {
    const isEcho = ids.map((id) => this.#sent.trackedCount() > 0 && this.#sent.isDuplicateMut(id))
    const keys = this.#keysOf(ids.filter((_, at) => !isEcho[at]))
    const lease = new Lease(this.#pipeline, this.#leaseMs, keys)
    const found = await this.#take(lease, keys)
    const claimed = keys.filter((_, at) => found[at] === 'claimed')
    lease.keepOnly(claimed)
    const keysOf = (some: MessageId[]): string[] =>
      some.length === claimed.length ? claimed : this.#keysOf(some)
    let next = 0
    return {
      verdicts: isEcho.map((echo) => (echo ? 'duplicate' : found[next++])),
      commit: (handled) => this.#commit(lease, keysOf(handled)),
      release: (refused) => lease.release(keysOf(refused)),
    }
  }

  recordSent(id: MessageId): Promise<void> {
    this.#sent.markSeenLocal(id)
    return this.#record(this.#keysOf([id]))
  }

  reconfigure(): void {}

  close(): void {}

  async #take(lease: Lease, keys: string[]): Promise<Verdict[]> {
    try {
      const found = (await lease.take()).map((value, at) => verdictOf(value, keys[at]))
      if (this.#sent.settings.expiry === 'last-seen') {
        await this.#record(keys.filter((_, at) => found[at] === 'duplicate'))
      }
      return found
    } catch (error) {
      // Not awaited, since a stalled server would double the wait.
      void lease.release(keys)
      throw error
    }
  }

  /** It needs no token: the handler did finish, whoever holds the claim by now. */
  async #commit(lease: Lease, keys: string[]): Promise<void> {
    try {
      await this.#record(keys)
    } catch (error) {
      void lease.release(keys)
      throw error
    }
    lease.forget(keys)
  }

  async #record(keys: string[]): Promise<void> {
    const retentionMs = Math.ceil(this.#sent.settings.retentionMs)
    const expiry = Number.isSafeInteger(retentionMs) ? ['PX', `${retentionMs}`] : []
    await this.#pipeline.each(keys, (key) => ['SET', key, HANDLED, ...expiry])
  }

  #keysOf(ids: MessageId[]): string[] {
    return ids.map((id) => idKey(this.#namespace, id))
  }
}

function verdictOf(value: unknown, key: string): Verdict {
  if (value === null) return 'claimed'
  if (value === HANDLED) return 'duplicate'
  if (String(value).startsWith(CLAIM_PREFIX)) return 'busy'
  throw damaged(key)
}

function damaged(key: string): Error {
  return new StoreDamagedError(`The Redis key ${key} holds an unknown value, and was left as it is`)
}

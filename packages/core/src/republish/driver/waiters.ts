import { KeySet } from '../../keys/key-set.js'
import { keyOf } from '../machine/flight.js'
import type { ContentHash } from '../ports.js'

type Settle = (error?: unknown) => void
/** Lists hashes to `request`, which returns whether the hash is new to the wait. */
type Fill = (request: (hash: ContentHash) => boolean) => Promise<void>

class NotHeldError extends Error {
  override name = 'NotHeldError'
}

export class TooManyWaitersError extends Error {
  override name = 'TooManyWaitersError'
  override message = 'No peer is in reach, and too many calls are waiting. The hashes stay queued.'
}

/** One call of `announceAll`. Packed, since a caller may wait for millions. */
class Group {
  readonly all = new KeySet()
  readonly remaining = new KeySet()
  readonly settle: Settle
  #fills = 0

  constructor(settle: Settle) {
    this.settle = settle
  }

  /** Peers may accept the first hashes while `fill` is still adding. */
  async fill(fill: Fill): Promise<void> {
    this.#fills++
    try {
      await fill((hash) => {
        this.all.add(hash)
        return this.remaining.add(hash)
      })
      this.#fills--
      this.settleIfDone()
    } catch (error) {
      this.settle(error ?? new Error('Listing the hashes failed'))
    }
  }

  settleIfDone(): void {
    if (this.#fills === 0 && this.remaining.size === 0) this.settle()
  }
}

/** Callers waiting for a peer to accept their hashes. */
export class Waiters {
  singleCount = 0
  readonly groups = new Set<Group>()
  readonly #singles = new Map<string, { hash: ContentHash; settles: Set<Settle> }>()

  singleHashes(): ContentHash[] {
    return Array.from(this.#singles.values(), ({ hash }) => hash)
  }

  /** `request` runs once the caller is waiting, so it may settle the hash at once. */
  forOne(hash: ContentHash, signal: AbortSignal | undefined, request: () => void): Promise<void> {
    const key = keyOf(hash)
    const waiting = this.#singles.get(key) ?? { hash: new Uint8Array(hash), settles: new Set() }
    const withdraw = (settle: Settle): void => {
      if (waiting.settles.delete(settle)) this.singleCount--
      if (waiting.settles.size === 0) this.#singles.delete(key)
    }
    return wait(signal, withdraw, (settle) => {
      this.singleCount++
      waiting.settles.add(settle)
      this.#singles.set(key, waiting)
      request()
    })
  }

  forAll(signal: AbortSignal | undefined, fill: Fill): Promise<void> {
    let group: Group
    return wait(
      signal,
      () => this.groups.delete(group),
      (settle) => {
        group = new Group(settle)
        this.groups.add(group)
        void group.fill(fill)
      },
    )
  }

  settle(hash: ContentHash, isHeld: boolean): void {
    const waiting = this.singleCount > 0 ? this.#singles.get(keyOf(hash)) : undefined
    for (const settle of waiting?.settles ?? []) {
      settle(isHeld ? undefined : new NotHeldError('The hash is not held, so it was not announced'))
    }
    for (const group of this.groups) if (group.remaining.delete(hash)) group.settleIfDone()
  }

  rejectAll(reason: unknown): void {
    for (const { settles } of this.#singles.values()) for (const settle of settles) settle(reason)
    for (const group of this.groups) group.settle(reason)
  }
}

/** A promise that also rejects on abort, or if `enlist` throws. However it ends, it withdraws. */
function wait(
  signal: AbortSignal | undefined,
  withdraw: (settle: Settle) => void,
  enlist: (settle: Settle) => void,
): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const onAbort = (): void => settle(signal?.reason)
    const settle: Settle = (error) => {
      signal?.removeEventListener('abort', onAbort)
      withdraw(settle)
      if (error === undefined) resolve()
      else reject(error)
    }
    signal?.addEventListener('abort', onAbort)
    try {
      enlist(settle)
    } catch (error) {
      settle(error)
    }
  })
}

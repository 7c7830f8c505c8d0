import { KeySet } from '../../keys/key-set.js'
import type { ContentHash } from '../ports.js'
import { keyOf } from './flight.js'

type Settle = (error?: unknown) => void

class NotHeldError extends Error {
  override name = 'NotHeldError'
}

/** A promise that also rejects on abort. `enlist` returns what undoes it. */
function wait(
  signal: AbortSignal | undefined,
  enlist: (settle: Settle) => () => void,
): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const onAbort = (): void => settle(signal?.reason)
    const settle: Settle = (error) => {
      signal?.removeEventListener('abort', onAbort)
      withdraw()
      if (error === undefined) resolve()
      else reject(error)
    }
    const withdraw = enlist(settle)
    signal?.addEventListener('abort', onAbort)
  })
}

interface Group {
  /** Packed, since a caller may wait for millions. */
  remaining: KeySet
  isFilled: boolean
  settle: Settle
}

/** Callers waiting for a peer to accept their hashes. */
export class Waiters {
  readonly #singles = new Map<string, Set<Settle>>()
  readonly #groups = new Set<Group>()

  forOne(hash: ContentHash, signal: AbortSignal | undefined): Promise<void> {
    const key = keyOf(hash)
    return wait(signal, (settle) => {
      const waiting = this.#singles.get(key) ?? new Set()
      this.#singles.set(key, waiting.add(settle))
      return () => {
        waiting.delete(settle)
        if (waiting.size === 0) this.#singles.delete(key)
      }
    })
  }

  /** Waits for every hash that `fill` adds. Peers may accept the first while it is still adding. */
  forAll(fill: (hashes: KeySet) => Promise<void>, signal: AbortSignal | undefined): Promise<void> {
    return wait(signal, (settle) => {
      const group: Group = { remaining: new KeySet(), isFilled: false, settle }
      this.#groups.add(group)
      fill(group.remaining).then(
        () => {
          group.isFilled = true
          if (group.remaining.size === 0) settle()
        },
        (error) => settle(error ?? new Error('Listing the hashes failed')),
      )
      return () => this.#groups.delete(group)
    })
  }

  accepted(hash: ContentHash, key: string): void {
    for (const settle of this.#singles.get(key) ?? []) settle()
    this.#leaveGroups(hash)
  }

  notHeld(hash: ContentHash, key: string): void {
    for (const settle of this.#singles.get(key) ?? []) {
      settle(new NotHeldError('The hash is not held, so it was not announced'))
    }
    this.#leaveGroups(hash)
  }

  rejectAll(reason: unknown): void {
    for (const waiting of this.#singles.values()) for (const settle of waiting) settle(reason)
    for (const group of this.#groups) group.settle(reason)
  }

  #leaveGroups(hash: ContentHash): void {
    for (const { remaining, isFilled, settle } of this.#groups) {
      if (remaining.delete(hash) && isFilled && remaining.size === 0) settle()
    }
  }
}

import { requireFunction } from '../common/options.js'
import type { HandlerContext } from './inbox-types.js'
import type { Claim, KeptResult, OpenStore } from './seen-store.js'

const MUST_BE_SYNCHRONOUS =
  'handler must be synchronous on this store: other code would run inside its transaction'

export function checkHandler(handler: unknown, store: OpenStore): void {
  requireFunction('handler', handler)
  // Refused before it starts, since what follows its first `await` could not be undone.
  if (store.isSynchronous && Object.prototype.toString.call(handler) === '[object AsyncFunction]') {
    throw new TypeError(MUST_BE_SYNCHRONOUS)
  }
}

/**
 * Runs the handler, and commits or releases the claim. `keep` makes a result of what it returned.
 * Not `async`: with many messages in flight, each promise saved shows in the collector's time.
 */
export function handleClaimed<Transaction>(
  store: OpenStore<Transaction>,
  claim: Claim<Transaction>,
  handler: (context: HandlerContext<Transaction>) => unknown,
  keep?: (value: unknown) => KeptResult,
): void | Promise<void> {
  let result: KeptResult | undefined
  try {
    const value = handler(new ClaimContext(claim))
    if (typeof (value as PromiseLike<unknown> | undefined)?.then === 'function') {
      const finished = Promise.resolve(value)
      if (!store.isSynchronous) {
        return (keep ? finished.then(keep) : finished).then(
          (kept) => claim.commit(keep && (kept as KeptResult)),
          (error) => releaseAndThrow(claim, error),
        )
      }
      // The caller hears of the refusal, and nobody waits for this promise.
      finished.catch(() => {})
      throw new TypeError(MUST_BE_SYNCHRONOUS)
    }
    result = keep?.(value)
  } catch (error) {
    return releaseAndThrow(claim, error)
  }
  return claim.commit(result)
}

async function releaseAndThrow(claim: Claim, error: unknown): Promise<never> {
  await claim.release()
  throw error
}

/** The signal is made late, since it costs more than the rest of a message and few ask for it. */
class ClaimContext<Transaction> implements HandlerContext<Transaction> {
  readonly transaction: Transaction
  readonly #claim: Claim<Transaction>
  #signal: AbortSignal | undefined

  constructor(claim: Claim<Transaction>) {
    this.transaction = claim.transaction as Transaction
    this.#claim = claim
  }

  get signal(): AbortSignal {
    this.#signal ??= this.#claim.signal ?? new AbortController().signal
    return this.#signal
  }
}

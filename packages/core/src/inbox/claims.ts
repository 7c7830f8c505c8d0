import { requireFunction } from '../common/options.js'
import { type Call, isThenable } from './call.js'
import type { HandlerContext } from './inbox-types.js'
import type { OnceCall } from './once.js'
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
 * Runs the handler, and commits or releases the claim.
 * Not `async`: with many messages in flight, each promise saved shows in the collector's time.
 */
export function handleClaimed<Transaction>(
  store: OpenStore<Transaction>,
  claim: Claim<Transaction>,
  handler: (context: HandlerContext<Transaction>) => unknown,
  call: Call | undefined,
  once?: OnceCall,
): void | Promise<void> {
  let result: KeptResult | undefined
  try {
    const context = new ClaimContext(claim, call)
    const value = call ? call.run(() => handler(context)) : handler(context)
    if (isThenable(value)) {
      const finished = Promise.resolve(value)
      if (!store.isSynchronous) {
        return (once ? finished.then((value) => once.keep(value, claim)) : finished).then(
          (kept) => claim.commit(once && (kept as KeptResult)),
          (error) => releaseAndThrow(claim, error),
        )
      }
      // The caller hears of the refusal, and nobody waits for this promise.
      finished.catch(() => {})
      throw new TypeError(MUST_BE_SYNCHRONOUS)
    }
    // Only what can be undone is refused for having come late.
    if (claim.transaction !== undefined) call?.throwIfOverdue()
    result = once?.keep(value, claim)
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
  readonly #call: Call | undefined
  #signal: AbortSignal | undefined

  constructor(claim: Claim<Transaction>, call: Call | undefined) {
    this.#call = call
    this.transaction = claim.transaction as Transaction
    this.#claim = claim
  }

  get signal(): AbortSignal {
    this.#signal ??= eitherOf(this.#call?.signal, this.#claim.signal)
    return this.#signal
  }
}

function eitherOf(first: AbortSignal | undefined, second: AbortSignal | undefined): AbortSignal {
  if (first === undefined || second === undefined) {
    return first ?? second ?? new AbortController().signal
  }
  // Both end with the call, so their listeners need no removing.
  const either = new AbortController()
  for (const signal of [first, second]) {
    if (signal.aborted) either.abort(signal.reason)
    else signal.addEventListener('abort', () => either.abort(signal.reason))
  }
  return either.signal
}

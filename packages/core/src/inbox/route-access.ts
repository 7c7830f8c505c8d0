import { requireFunction } from '../common/options.js'
import { type Eventually, isThenable, type SplitLimits } from './call.js'
import type { CallPath } from './call-path.js'
import { callerClaim, type Transact } from './caller-claim.js'
import type { HandlerContext } from './inbox-types.js'
import { OnceCall, type OnceValue } from './once.js'
import type { OpenStore } from './seen-store.js'

export interface RouteCall extends SplitLimits {
  /** Without one, the handler runs in a transaction, and nothing is kept. */
  id: string | undefined
  fingerprint: string | undefined
  waitMs: number
  outlivesFailedQuery(): boolean
}

/** `once` as an HTTP route calls it: under a reserved id, with bytes, and with word of a repeat. */
export class RouteAccess<Transaction> {
  readonly isSynchronous: boolean
  /** Raises a retention that nobody chose. It gives a promise only while that is under way. */
  readonly raiseDefaultRetention: (retentionMs: number) => Promise<void> | undefined
  readonly #store: OpenStore
  readonly #path: CallPath<unknown>
  readonly #transact: Transact<Transaction> | undefined

  constructor(
    store: OpenStore,
    path: CallPath<unknown>,
    transact: Transact<Transaction> | undefined,
    raiseDefaultRetention: RouteAccess<Transaction>['raiseDefaultRetention'],
  ) {
    if (!store.keepsBytes) throw new TypeError('An idempotent route needs a store that keeps bytes')
    if (transact !== undefined) requireFunction('transact', transact)
    if (transact && !store.join)
      throw new TypeError('transact needs a store that can join a transaction, as PostgreSQL can')
    this.isSynchronous = store.isSynchronous ?? false
    this.raiseDefaultRetention = raiseDefaultRetention
    this.#store = store
    this.#path = path
    this.#transact = transact
  }

  /** Resolves with what an earlier call kept, or with nothing if this call's handler counts. */
  once(
    handler: (context: HandlerContext<Transaction>) => Eventually<OnceValue>,
    call: RouteCall,
  ): Promise<OnceValue | undefined> {
    const { id, fingerprint, waitMs, outlivesFailedQuery } = call
    const once = new OnceCall(fingerprint, waitMs)
    const store = this.#store as Required<OpenStore>
    const transact = this.#transact
    let running: PromiseLike<unknown> | undefined
    const onEnd = (): void => {
      running = undefined
    }
    return this.#path.deliver({
      ids: id === undefined ? [] : [id],
      isBare: id === undefined,
      holdsBackRepeats: true,
      limits: { waitMs },
      split: call,
      claim:
        transact &&
        ((ids, handlerMs) =>
          callerClaim(
            transact,
            (transaction) => store.join(transaction, ids, handlerMs),
            () => running,
          )),
      handle(context) {
        const value = handler(context as HandlerContext<Transaction>)
        if (transact && isThenable(value)) running = value.then(onEnd, onEnd)
        return value
      },
      outlivesFailedQuery,
      keep: id === undefined ? undefined : (value, claim) => once.keep(value as OnceValue, claim),
      answer([outcome], stored) {
        if (id === undefined && outcome === 'handled') return undefined
        const kept = once.answer(outcome, stored)
        return stored && kept
      },
    })
  }
}

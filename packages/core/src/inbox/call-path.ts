import { eitherSignal } from '../common/abort-signals.js'
import { Callbacks, outwait } from '../common/callbacks.js'
import { requireFunction } from '../common/options.js'
import type { MessageId } from '../dedup/config.js'
import { outcomesOf } from './batch.js'
import { after, Call, type Eventually, isThenable, type SplitLimits } from './call.js'
import type { CallReport, HandlerContext, InboxOutcome, ReceiveOptions } from './inbox-types.js'
import type { Claim, KeptResult, OpenStore, Verdict } from './seen-store.js'
import type { SentMarks } from './sent-marks.js'
import { type Finding, type Place, SharedWaits } from './shared-waits.js'
import { Shedding } from './shedding.js'
import { InboxClosedError } from './store-errors.js'

/** How long `close` waits for calls in their callers' transactions, once no other is left. */
const JOINED_PATIENCE_MS = 10_000

const MUST_BE_SYNCHRONOUS =
  'handler must be synchronous on this store: other code would run inside its transaction'

const AWAITS_ITSELF =
  'A handler cannot await close(), which waits for that handler. The Inbox closes once it has ended'

const NO_TRANSACTION: Claim<never> = { verdicts: ['claimed'], commit() {}, release() {} }

/** All that sets one kind of call apart from another. */
export interface Delivery<Transaction, Answer> {
  /** Distinct, and the Inbox's own copies. With none and `isBare`, the handler runs all the same. */
  ids: MessageId[]
  /** For a batch, which may repeat ids: where each of its messages stands in `ids`. */
  positions?: number[]
  ordered?: boolean
  isGroup?: boolean
  /** The handler gets a transaction, if the store has them, and nothing is remembered. */
  isBare?: boolean
  /** While its handler runs, this process's repeats wait without asking the store. For brief waits. */
  holdsBackRepeats?: boolean
  limits?: ReceiveOptions
  split?: SplitLimits
  /** Takes the claim in a transaction that is not the store's own. */
  claim?(ids: MessageId[], handlerMs: number): Promise<Claim<Transaction>>
  /** Runs the user's handler. It is called if any verdict is `'claimed'`. */
  handle(
    context: HandlerContext<Transaction>,
    verdicts: Verdict[],
    claim: Claim<Transaction>,
  ): unknown
  /** Whether the handler's value is stored, without its writes, if one of its queries failed. */
  outlivesFailedQuery?(): boolean
  /** What to store of the handler's value. If this throws, the claim is released. */
  keep?(value: unknown, claim: Claim): KeptResult
  /** What the call resolves with. `stored` is the result that the store had for the first id. */
  answer(outcomes: InboxOutcome[], stored: KeptResult | undefined): Answer
}

/** A delivery on its way. */
interface Passage<Transaction> {
  delivery: Delivery<Transaction, unknown>
  call: Call
  /** For each id, whether this process sent it. Undefined if it sent none of them. */
  echoes: boolean[] | undefined
  place: Place | undefined
  wasBusy: boolean
  /** The value of a handler whose writes were undone, which the next claim is to store. */
  undone?: { value: unknown }
}

/**
 * The one way from a call to its answer:
 *
 * 1. Wait behind the other calls for the same id.
 * 2. Claim the ids. While one is busy and the call may wait, let go, pause, and claim again.
 * 3. Run the handler, if an id is new and there is time.
 * 4. Commit, or release after a failure.
 *
 * On a synchronous store no other code may run from 2 to 4, so those steps are not `async`: each
 * returns a promise only if the store or the handler gave one.
 */
export class CallPath<Transaction> {
  readonly counts = { handled: 0, duplicates: 0, busy: 0, failed: 0, inFlight: 0 }
  readonly observers = new Set<(report: CallReport) => void>()
  readonly #store: OpenStore<Transaction>
  readonly #sent: SentMarks
  readonly #handlerTimeoutMs: number
  readonly #handlers = new Callbacks()
  readonly #waits = new SharedWaits()
  readonly #shedding = new Shedding()
  /** The claims of calls that gave up before the store answered, until they are released. */
  readonly #abandoned = new Set<Promise<unknown>>()
  #pendingClaims = 0
  /** Those of the calls in flight that are in their callers' transactions. */
  #joined = 0
  #closed: Promise<void> | undefined
  #onLeave: (() => void) | undefined

  constructor(store: OpenStore<Transaction>, sent: SentMarks, handlerTimeoutMs: number) {
    this.#store = store
    this.#sent = sent
    this.#handlerTimeoutMs = handlerTimeoutMs
  }

  checkHandler(handler: unknown): void {
    requireFunction('handler', handler)
    if (!this.#store.isSynchronous) return
    // Refused before it starts, since what follows its first `await` could not be undone.
    const isAsync = Object.prototype.toString.call(handler) === '[object AsyncFunction]'
    if (isAsync) throw new TypeError(MUST_BE_SYNCHRONOUS)
  }

  async deliver<Answer>(delivery: Delivery<Transaction, Answer>): Promise<Answer> {
    const { ids, positions } = delivery
    this.#requireOpen()
    const call = new Call(this.#store, delivery.limits, this.observers.size > 0, delivery.split)
    this.counts.inFlight++
    if (delivery.claim) this.#joined++
    let place: Place | undefined
    let finding: Finding | undefined
    try {
      let echoes = this.#sent.echoesAmong(ids)
      // An echo has no result, but the store may have one from before the id was sent.
      if (echoes && delivery.keep && (await this.#store.has(ids[0]))) echoes = undefined
      if (call.mayWait && ids.length === 1 && !echoes) place = this.#waits.join(ids[0])
      if (place?.isFirst === false) finding = await place.waitForTurn(call)

      const passage = { delivery, call, echoes, place, wasBusy: place?.isHeld ?? false }
      const isInOneGo = this.#store.isSynchronous && !delivery.claim
      while (finding === undefined) {
        finding = isInOneGo
          ? await this.#claimAndUseInOneGo(passage)
          : await this.#useClaim(passage, await this.#claimInTime(passage))
        if (finding === undefined && passage.wasBusy) await call.pause()
      }

      const outcomes = outcomesOf(finding.verdicts, positions)
      const answer = delivery.answer(outcomes, finding.results?.[0])
      for (const outcome of outcomes) this.#count(outcome)
      return answer
    } catch (error) {
      this.counts.failed += (positions ?? ids).length
      throw error
    } finally {
      place?.leave(finding)
      if (delivery.claim) this.#joined--
      this.#end(call)
    }
  }

  /** For other work on the store, which `close` must wait for too. */
  async whileOpen<Result>(work: () => Result | Promise<Result>): Promise<Result> {
    this.#requireOpen()
    this.counts.inFlight++
    try {
      return await work()
    } finally {
      this.#leave()
    }
  }

  close(): Promise<void> {
    this.#closed ??= this.#untilIdle()
      .then(() => Promise.all(this.#abandoned))
      .then(() => this.#store.close())
    return outwait(this.#closed, [this.#handlers], AWAITS_ITSELF)
  }

  /**
   * A call in its caller's transaction cannot be cut off, since its handler could go on writing there
   * without the id. It needs nothing that closes, so it is left to end by itself, and answers truly.
   */
  #untilIdle(): Promise<void> {
    let timer: ReturnType<typeof setTimeout> | undefined
    return new Promise<void>((resolve) => {
      this.#onLeave = () => {
        if (this.counts.inFlight === 0) resolve()
        else if (this.counts.inFlight === this.#joined)
          timer ??= setTimeout(resolve, Math.min(JOINED_PATIENCE_MS, this.#handlerTimeoutMs))
      }
      this.#onLeave()
    }).finally(() => clearTimeout(timer))
  }

  #claim({
    delivery,
    call,
    echoes,
    place,
    wasBusy,
  }: Passage<Transaction>): Eventually<Claim<Transaction>> {
    const ids = echoes ? delivery.ids.filter((_, at) => !echoes[at]) : delivery.ids
    if (ids.length === 0 && !delivery.isBare) return { verdicts: [], commit() {}, release() {} }
    call.throwIfStopped()
    place?.noteAsking()
    const handlerMs = call.undoableHandlerMs(this.#handlerTimeoutMs)
    if (delivery.claim) return delivery.claim(ids, handlerMs)
    if (delivery.isBare) return this.#store.begin?.(call.waitSignal, handlerMs) ?? NO_TRANSACTION
    const { ordered = false, isGroup } = delivery
    return this.#store.claim(ids, { ordered, signal: call.waitSignal, wasBusy, isGroup, handlerMs })
  }

  #claimAndUseInOneGo(passage: Passage<Transaction>): Eventually<Finding | undefined> {
    const store = this.#store
    const work = () => this.#useClaim(passage, this.#claim(passage) as Claim<Transaction>)
    if (!store.whenUnlocked) return work()
    const { call, delivery } = passage
    return store.whenUnlocked(work, call.waitSignal, delivery.ids) as Eventually<
      Finding | undefined
    >
  }

  /** The call gives up in time whether or not the store heeds its signal. */
  #claimInTime(passage: Passage<Transaction>): Eventually<Claim<Transaction>> {
    const pending = this.#claim(passage)
    if (!isThenable(pending)) return pending
    this.#pendingClaims++
    return passage.call.until(pending).then(
      (claim) => {
        this.#pendingClaims--
        return claim
      },
      (error) => {
        this.#pendingClaims--
        const forget = (): boolean => this.#abandoned.delete(released)
        const released = Promise.resolve(pending).then(releaseIfHeld).then(forget, forget)
        this.#abandoned.add(released)
        throw error
      },
    )
  }

  /** Steps 3 and 4. It gives nothing if the call is to wait, and claim again. */
  #useClaim(
    passage: Passage<Transaction>,
    claim: Claim<Transaction>,
  ): Eventually<Finding | undefined> {
    const { delivery, call, echoes, place } = passage
    place?.noteAnswer(claim, delivery.holdsBackRepeats ?? false)
    if (claim.verdicts.includes('busy') && call.mayWait) {
      passage.wasBusy = true
      // Nothing is held meanwhile, so batches that overlap cannot wait for each other.
      return after(releaseIfHeld(claim), () => undefined)
    }
    const { verdicts } = withEchoes(claim, echoes)
    if (!verdicts.includes('claimed')) return { verdicts, results: claim.results }
    if (passage.undone) return this.#commit(delivery, claim, verdicts, passage.undone.value)

    let value: unknown
    try {
      value = this.#runHandler(passage, claim, verdicts)
    } catch (error) {
      return releaseAndThrow(claim, claim.failureBehind?.(error) ?? error)
    }
    if (!isThenable(value)) return this.#conclude(passage, claim, verdicts, value)
    return value.then(
      (value) => this.#conclude(passage, claim, verdicts, value),
      (error) => releaseAndThrow(claim, claim.failureBehind?.(error) ?? error),
    )
  }

  #runHandler(
    { delivery, call }: Passage<Transaction>,
    claim: Claim<Transaction>,
    verdicts: Verdict[],
  ): unknown {
    // Only the store's own transaction can be undone and then closed to a handler that goes on.
    // Giving up any other handler unasked would repeat its effects.
    const canUndo = claim.transaction !== undefined
    // A transaction is what other calls queue for, so only then does shedding this one help them.
    if (canUndo && this.#pendingClaims > 0) this.#shedding.requireTimeLeft(call)
    const context = new ClaimContext(claim, call)
    const handler = (): unknown => {
      const result = delivery.handle(context, verdicts, claim)
      return isThenable(result) ? this.#handlers.follow(result) : result
    }
    const value = call.runHandler(handler, canUndo, this.#handlerTimeoutMs)
    if (!isThenable(value)) {
      if (canUndo) call.throwIfOverdue()
      return value
    }
    if (!this.#store.isSynchronous) return value
    // The caller hears of the refusal, and nobody waits for this promise.
    value.then(undefined, () => {})
    throw new TypeError(MUST_BE_SYNCHRONOUS)
  }

  /**
   * A value that outlives a failed query is stored under a new claim, so no other call pays for a
   * savepoint. If a copy elsewhere takes the id in between, this call becomes its repeat.
   */
  #conclude(
    passage: Passage<Transaction>,
    claim: Claim<Transaction>,
    verdicts: Verdict[],
    value: unknown,
  ): Eventually<Finding | undefined> {
    const { delivery } = passage
    if (!delivery.outlivesFailedQuery?.()) return this.#commit(delivery, claim, verdicts, value)
    return after(claim.hasFailed?.(), (hasFailed) => {
      if (!hasFailed) return this.#commit(delivery, claim, verdicts, value)
      passage.undone = { value }
      passage.wasBusy = false
      return after(claim.release(), () => undefined)
    })
  }

  #commit(
    delivery: Delivery<Transaction, unknown>,
    claim: Claim<Transaction>,
    verdicts: Verdict[],
    value: unknown,
  ): Eventually<Finding> {
    let result: KeptResult | undefined
    try {
      result = delivery.keep?.(value, claim)
    } catch (error) {
      return releaseAndThrow(claim, error)
    }
    return after(claim.commit(result), () => {
      this.#sent.unmarkClaimed(delivery.ids, verdicts)
      return { verdicts, results: claim.results }
    })
  }

  #count(outcome: InboxOutcome): void {
    if (outcome === 'handled') this.counts.handled++
    else if (outcome === 'busy') this.counts.busy++
    else this.counts.duplicates++
  }

  #end(call: Call): void {
    call.end()
    this.#shedding.learnFrom(call)
    const durationMs = this.observers.size > 0 ? call.elapsedMs : undefined
    if (durationMs !== undefined) {
      const report = { durationMs, handlerMs: call.handlerMs }
      // Apart from the call, whose outcome an observer that throws must not change.
      for (const observer of this.observers) queueMicrotask(() => observer(report))
    }
    this.#leave()
  }

  #requireOpen(): void {
    if (this.#closed) throw new InboxClosedError('The Inbox is closed')
  }

  #leave(): void {
    this.counts.inFlight--
    this.#onLeave?.()
  }
}

function releaseIfHeld(claim: Claim): void | Promise<void> {
  if (claim.verdicts.includes('claimed')) return claim.release()
}

async function releaseAndThrow(claim: Claim, error: unknown): Promise<never> {
  await claim.release()
  throw error
}

/** The store was not asked about the echoes, which are duplicates. */
function withEchoes(finding: Finding, echoes: boolean[] | undefined): Finding {
  if (echoes === undefined) return finding
  let next = 0
  return { verdicts: echoes.map((isEcho) => (isEcho ? 'duplicate' : finding.verdicts[next++])) }
}

/** The signal is made late, since it costs more than the rest of a message and few ask for it. */
class ClaimContext<Transaction> implements HandlerContext<Transaction> {
  readonly transaction: Transaction
  readonly #claim: Claim<Transaction>
  readonly #call: Call
  #signal: AbortSignal | undefined

  constructor(claim: Claim<Transaction>, call: Call) {
    this.transaction = claim.transaction as Transaction
    this.#claim = claim
    this.#call = call
  }

  get signal(): AbortSignal {
    this.#signal ??= eitherSignal(this.#call.signal, this.#claim.signal)
    return this.#signal
  }
}

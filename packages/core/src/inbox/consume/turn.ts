import type { MessageId } from '../../dedup/config.js'
import { distinctIds } from '../batch.js'
import { isThenable } from '../call.js'
import type { CallPath } from '../call-path.js'
import type { HandlerContext, InboxOutcome } from '../inbox-types.js'
import type { Claim } from '../seen-store.js'
import type { Result } from './schedule.js'

/** What a handler's own query fails with when the database is going away, full or read-only. */
const OUTAGE_CODE = /^((08|53|58)\d{3}|57P0\d|25006|SQLITE_(FULL|IOERR\w*))$/
/** A deadlock, a conflict or a lock's timeout, which a group's longer-held locks may have caused. */
const CONTENTION_CODE = /^(40001|40P01|55P03)$/
const CANNOT_SHARE = new Error('The transaction cannot go on to another message')

export interface TurnEnd {
  results: Result[]
  /** The reason for the results `'failed'` and `'outage'`. */
  error?: unknown
}

/**
 * Takes one message, or a group, through the Inbox's path, and tells whose failure it was.
 *
 * A group's handlers run one after another, and a failure rolls back all of them. A savepoint for
 * each would cost a round trip, would not contain a setting, and would not help with a commit that
 * a deferred constraint refuses.
 */
export async function runTurn<Transaction>(
  path: CallPath<Transaction>,
  messageIds: MessageId[],
  handle: (index: number, context: HandlerContext<Transaction>) => unknown,
): Promise<TurnEnd> {
  const { ids, firstIndexes, positions } = distinctIds(messageIds)
  const isGroup = messageIds.length > 1
  const started: number[] = []
  let context: HandlerContext<Transaction> | undefined
  let threwAt: number | undefined

  /** Not `async`, since on a synchronous store the whole group is one go. */
  function handleFrom(rest: number[], claim: Claim<Transaction>, first: Transaction): unknown {
    const handOn = (): Transaction => {
      const next = claim.handOn?.()
      if (next === undefined) throw CANNOT_SHARE
      return next
    }
    let transaction = first
    for (const [at, index] of rest.entries()) {
      const blame = (error: unknown): never => {
        threwAt = index
        throw error
      }
      started.push(index)
      let value: unknown
      try {
        value = handle(index, new SharedContext(transaction, context as HandlerContext))
      } catch (error) {
        blame(error)
      }
      if (isThenable(value)) {
        return value.then(() => handleFrom(rest.slice(at + 1), claim, handOn()), blame)
      }
      transaction = handOn()
    }
    return undefined
  }

  try {
    const outcomes = await path.deliver({
      ids,
      positions,
      ordered: isGroup,
      isGroup,
      handle(given, verdicts, claim) {
        context = given
        if (!isGroup) return handle(0, given)
        const fresh = firstIndexes.filter((_, position) => verdicts[position] === 'claimed')
        return handleFrom(fresh, claim, given.transaction)
      },
      answer: (outcomes) => outcomes,
    })
    return { results: resultsOf(outcomes) }
  } catch (error) {
    if (context === undefined || isOutage(error, context.signal)) {
      return { results: messageIds.map(() => 'outage'), error }
    }
    if (!isGroup) return { results: ['failed'], error }
    // The deadline is the whole group's, so it is no one handler's fault either.
    const isShared = context.signal.aborted || hasCode(error, CONTENTION_CODE)
    // Found once a handler has returned. To run it again unreported could hide a repeat.
    if (Object(error).name === 'TransactionEndedError') threwAt ??= started.at(-1)
    const failedAt = isShared ? undefined : threwAt
    const results = messageIds.map((_, index): Result => {
      if (index === failedAt) return 'failed'
      return started.includes(index) ? 'undone' : 'skipped'
    })
    return { results, error }
  }
}

/** The claim is ordered, so only the first busy id is known to be held elsewhere. */
function resultsOf(outcomes: InboxOutcome[]): Result[] {
  const firstBusy = outcomes.indexOf('busy')
  return outcomes.map((outcome, index) => {
    if (outcome !== 'busy') return 'done'
    return index === firstBusy ? 'busy' : 'skipped'
  })
}

/** The signal fires only at the handler's deadline, or when the store loses its hold on the id. */
function isOutage(error: unknown, signal: AbortSignal): boolean {
  if (signal.aborted && signal.reason?.name !== 'TimeoutError') return true
  return Object(error).name === 'StoreFailedError' || hasCode(error, OUTAGE_CODE)
}

function hasCode(error: unknown, codes: RegExp): boolean {
  const { code } = Object(error)
  return typeof code === 'string' && codes.test(code)
}

/** One handler's view of its group's transaction. */
class SharedContext<Transaction> implements HandlerContext<Transaction> {
  readonly transaction: Transaction
  readonly #group: HandlerContext

  constructor(transaction: Transaction, group: HandlerContext) {
    this.transaction = transaction
    this.#group = group
  }

  get signal(): AbortSignal {
    return this.#group.signal
  }
}

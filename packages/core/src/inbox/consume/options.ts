import { warnOfFailures } from '../../common/failures.js'
import {
  requireCount,
  requireDelay,
  requireFunction,
  requireMethods,
  withDefaults,
} from '../../common/options.js'
import { type Backoff, readBackoff, requireMaxAttempts } from '../../common/retries.js'
import type { MessageId } from '../../dedup/config.js'

const MOST_CONCURRENCY = 1000
const MOST_IN_GROUP = 1000

/** What a source gives `consume`. The handler gets the same object. */
export interface SourceMessage<Body = unknown> {
  /** The producer's, and the same in every copy. A dead letter's must be a string. */
  id: MessageId
  /** Messages of one key are handled one at a time, in the source's order. */
  key?: string | number
  body: Body
  /** Called once the message is committed, is a duplicate, or is stored as a dead letter. */
  ack(): unknown
  /** Extends the broker's deadline. Called every `extendEveryMs` until `ack` or `handBack`. */
  extend?(): unknown
  /** Called, in the source's order, for the messages that are unfinished when `consume` stops. */
  handBack?(): unknown
}

/** What `consume` needs of an Outbox. */
interface DeadLetters {
  addDead(
    message: { id?: string; key?: string; to?: string; body: unknown },
    end: { attempts: number; error: unknown },
  ): Promise<void>
}

export interface ConsumeOptions<Message = SourceMessage> {
  /** The most handlers, or groups, that run at once. Default: 8. */
  concurrency?: number
  /** The most waiting messages that share a transaction, on a store that has them. Default: 1. */
  groupSize?: number
  /** After so many failures a message is dead. It needs `deadLetters`. Default: `Infinity`. */
  maxAttempts?: number
  /** An Outbox that holds nothing else. */
  deadLetters?: DeadLetters
  backoff?: Partial<Backoff>
  /** Default: 2 seconds. */
  extendEveryMs?: number
  /** Told of each failure that `consume` goes on after. Default: a warning, once a minute. */
  onError?(error: unknown, message: Message): void
  /** Stops it: the running messages are finished, and the others handed back. */
  signal?: AbortSignal
}

export type ConsumeSettings<Message extends SourceMessage> = ReturnType<typeof readOptions<Message>>

export function readOptions<Message extends SourceMessage>(
  options: ConsumeOptions<Message>,
  namespace: string | undefined,
) {
  const defaults: Required<Omit<typeof options, 'deadLetters' | 'signal'>> & typeof options = {
    concurrency: 8,
    groupSize: 1,
    maxAttempts: Infinity,
    deadLetters: undefined,
    backoff: {},
    extendEveryMs: 2000,
    onError: warnOfFailures('inbox.consume', 'onError'),
    signal: undefined,
  }
  const settings = withDefaults(defaults, options)
  const { maxAttempts, deadLetters, signal } = settings
  requireCount('concurrency', settings.concurrency, MOST_CONCURRENCY)
  requireCount('groupSize', settings.groupSize, MOST_IN_GROUP)
  requireMaxAttempts(maxAttempts)
  requireDelay('extendEveryMs', settings.extendEveryMs)
  requireFunction('onError', settings.onError)
  if (signal !== undefined) requireMethods('signal', signal, ['throwIfAborted'])
  if (deadLetters === undefined ? maxAttempts !== Infinity : !deadLetters?.addDead) {
    const reason = deadLetters === undefined ? ', or maxAttempts would drop messages' : ''
    throw new TypeError(`deadLetters must be an Outbox${reason}`)
  }
  return { ...settings, namespace, backoff: readBackoff(settings.backoff) }
}

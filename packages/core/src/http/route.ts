import { warnOfFailures } from '../common/failures.js'
import {
  requireCount,
  requireDelay,
  requireFunction,
  requireInRange,
  withDefaults,
} from '../common/options.js'
import { after, requireTimeout } from '../inbox/call.js'
import type { Transact } from '../inbox/caller-claim.js'
import { type Inbox, routeAccess } from '../inbox/inbox.js'
import type { HandlerContext } from '../inbox/inbox-types.js'
import { MAX_KEPT_BYTES, type OnceValue } from '../inbox/once.js'
import type { RouteAccess } from '../inbox/route-access.js'
import {
  fingerprintOf,
  idOf,
  MAX_KEY_LENGTH,
  parseKey,
  parseScope,
  withoutBoundary,
} from './identity.js'
import { problem, type RouteResponse, replayOf, toStored } from './responses.js'

export const MAX_RESPONSE_BYTES = MAX_KEPT_BYTES

/** Who is asking. With nothing, the request is refused. */
export type Scope = string | number | bigint | null | undefined

export interface RouteOptions<Transaction = unknown> {
  /** With `false`, a request without a key runs in a transaction, and nothing of it is kept. */
  requireKey?: boolean
  /** A longer request gets 413. Default: 1 MiB. */
  maxBodyBytes?: number
  /** How long the request's body may take to arrive, and the response's. Default: 30 seconds. */
  bodyTimeoutMs?: number
  /** How long a repeat waits for the first request, before 409. Default: 2 seconds. */
  waitMs?: number
  /**
   * The handler's deadline, from its start. Default: a minute, or none on a store that cannot undo
   * it. `Infinity` turns it off.
   */
  timeoutMs?: number
  /** Lets your ORM begin and commit the transaction, on PostgreSQL. */
  transact?: Transact<Transaction>
  /** Hears the cause of each 503, which the client is not told. Default: a warning, once a minute. */
  onStoreError?(error: unknown): void
}

export interface RouteRequest {
  method: string
  /** The path and the query. */
  target: string
  /** The `Idempotency-Key` header, as it came. */
  key: string | null | undefined
  /** What the user's `scope` gave. It is not looked at if `isSafe(method)`. */
  scope: unknown
  contentType?: string | null
  body: Uint8Array
}

/** Unless `isKept`, only the response's status is read, and its size has no limit. */
export type RouteHandler<Transaction> = (
  context: HandlerContext<Transaction>,
  isKept: boolean,
) => RouteResponse | PromiseLike<RouteResponse>

const DEFAULTS = {
  requireKey: true,
  maxBodyBytes: 2 ** 20,
  bodyTimeoutMs: 30_000,
  waitMs: 2000,
  timeoutMs: undefined as number | undefined,
  transact: undefined as unknown,
}
/** A stream of Node's gives at most 1 GiB at once. */
const MOST_BODY_BYTES = 2 ** 29
const DEFAULT_HANDLER_MS = 60_000
/** A request that has no answer from the store this long after its `waitMs` gets 503. */
const STORE_PATIENCE_MS = 2500
const LEAST_DEFAULT_RETENTION_MS = 86_400_000
const UNAVAILABLE = ['StoreFailedError', 'StoreInUseError', 'InboxFullError', 'InboxClosedError']

/** Whether requests of this method need no key and no scope. */
export function isSafe(method: string): boolean {
  return method === 'GET' || method === 'HEAD' || method === 'OPTIONS'
}

/** Whether a response of this status is rolled back and not kept. */
export function invitesRetry(status: number): boolean {
  return status >= 500 || status === 408 || status === 429
}

/** An idempotent route, apart from how a framework reads requests and writes responses. */
export class Route<Transaction> {
  readonly maxBodyBytes: number
  readonly bodyTimeoutMs: number
  readonly #inbox: RouteAccess<Transaction>
  readonly #settings: typeof DEFAULTS & { onStoreError(error: unknown): void }

  /** @throws {TypeError | RangeError} For a bad option, or a store that cannot serve a route. */
  constructor(inbox: Inbox<unknown>, options: RouteOptions<Transaction>) {
    const onStoreError = warnOfFailures('The store of an idempotent route', 'onStoreError')
    const settings = withDefaults({ ...DEFAULTS, onStoreError }, options)
    if (typeof settings.requireKey !== 'boolean')
      throw new TypeError('requireKey must be a boolean')
    requireCount('maxBodyBytes', settings.maxBodyBytes)
    requireInRange('maxBodyBytes', settings.maxBodyBytes, 0, MOST_BODY_BYTES)
    requireDelay('bodyTimeoutMs', settings.bodyTimeoutMs)
    requireInRange('waitMs', settings.waitMs, 0, LEAST_DEFAULT_RETENTION_MS)
    requireTimeout('timeoutMs', settings.timeoutMs)
    requireFunction('onStoreError', settings.onStoreError)
    this.#inbox = routeAccess(inbox, options.transact)
    this.#settings = settings
    this.maxBodyBytes = settings.maxBodyBytes
    this.bodyTimeoutMs = settings.bodyTimeoutMs
    // Begun now, so that the first request seldom waits for it. After a failure, a request retries.
    this.#inbox.raiseDefaultRetention(LEAST_DEFAULT_RETENTION_MS)?.catch(() => {})
  }

  /** True on SQLite, where a handler must give its response at once. */
  get isSynchronous(): boolean {
    return this.#inbox.isSynchronous
  }

  /** The refusal that a request's head earns, so that its body need not be read. */
  refusalOf({ method, key, scope }: Omit<RouteRequest, 'body'>): RouteResponse | undefined {
    if (isSafe(method)) return undefined
    if (parseScope(scope) === undefined) return problem(403, 'The request does not say whose it is')
    if (typeof key !== 'string') {
      if (!this.#settings.requireKey) return undefined
      return problem(400, 'This request needs an Idempotency-Key header')
    }
    if (parseKey(key) !== undefined) return undefined
    return problem(
      400,
      `Idempotency-Key must be one key of 1 to ${MAX_KEY_LENGTH} ASCII characters, in quotes if it has a space or a comma`,
    )
  }

  tooLarge(): RouteResponse {
    return problem(413, `The request's body has over ${this.maxBodyBytes} bytes`)
  }

  tooSlow(): RouteResponse {
    return problem(408, `The request's body took over ${this.bodyTimeoutMs} ms`)
  }

  /**
   * Resolves after the commit or the rollback, with the very object that `handler` gave, a replay, or
   * a refusal.
   *
   * @throws What the handler threw, a `TimeoutError` at its deadline, or a `ResultNotKeptError`.
   */
  async answer(request: RouteRequest, handler: RouteHandler<Transaction>): Promise<RouteResponse> {
    const refusal = this.refusalOf(request)
    if (refusal) return refusal
    const { method, target, body } = request
    if (body.length > this.maxBodyBytes) return this.tooLarge()
    const key = isSafe(method) ? undefined : parseKey(request.key ?? '')
    const { waitMs, timeoutMs } = this.#settings
    const run = new HandlerRun(handler, key !== undefined)
    try {
      const raising = this.#inbox.raiseDefaultRetention(LEAST_DEFAULT_RETENTION_MS)
      if (raising) await raising
      const stored = await this.#inbox.once((context) => run.start(context), {
        id: key && idOf(parseScope(request.scope) as string, key),
        fingerprint:
          key && fingerprintOf(method, target, withoutBoundary(body, request.contentType)),
        waitMs,
        startWithinMs: waitMs + STORE_PATIENCE_MS,
        handlerMs: timeoutMs,
        undoableHandlerMs: DEFAULT_HANDLER_MS,
        outlivesFailedQuery: () => (run.response as RouteResponse).status >= 400,
      })
      return stored ? replayOf(stored) : (run.response as RouteResponse)
    } catch (error) {
      if (error === run) return run.response as RouteResponse
      const refusal = run.threw(error) ? undefined : this.#refusalFor(error, run)
      if (refusal) return refusal
      throw error
    }
  }

  #refusalFor(error: unknown, run: HandlerRun<Transaction>): RouteResponse | undefined {
    const { name } = Object(error)
    if (name === 'IdConflictError')
      return problem(422, 'This Idempotency-Key was used with another method, path, query or body')
    if (name === 'IdBusyError' && run.isKept)
      return problem(409, 'A request with this Idempotency-Key is still being processed')
    const isOverloaded = name === 'IdBusyError' || (name === 'TimeoutError' && !run.isRunning)
    if (!isOverloaded && !UNAVAILABLE.includes(name)) return undefined
    this.#settings.onStoreError(error)
    return problem(503, 'The request could not be recorded. Send it again, with the same key')
  }
}

/** What became of one request's handler. It throws itself to undo a response that invites a retry. */
class HandlerRun<Transaction> {
  readonly isKept: boolean
  response: RouteResponse | undefined
  isRunning = false
  readonly #handler: RouteHandler<Transaction>
  #failure: { error: unknown } | undefined

  constructor(handler: RouteHandler<Transaction>, isKept: boolean) {
    this.#handler = handler
    this.isKept = isKept
  }

  threw(error: unknown): boolean {
    return this.#failure !== undefined && this.#failure.error === error
  }

  /** Not `async`, since on SQLite nothing may come between the claim and the commit. */
  start(context: HandlerContext<Transaction>): OnceValue | PromiseLike<OnceValue> {
    const fail = (error: unknown): never => {
      this.#failure = { error }
      throw error
    }
    this.isRunning = true
    try {
      return after(this.#handler(context, this.isKept), (response) => this.#end(response), fail)
    } catch (error) {
      return fail(error)
    }
  }

  #end(response: RouteResponse): OnceValue {
    this.isRunning = false
    this.response = response
    if (response.answersError || invitesRetry(response.status)) throw this
    return this.isKept ? toStored(response) : { result: undefined }
  }
}

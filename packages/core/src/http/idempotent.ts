import { timeoutError } from '../common/deadline.js'
import { requireFunction, requireObject } from '../common/options.js'
import { after } from '../inbox/call.js'
import type { Transact } from '../inbox/caller-claim.js'
import type { Inbox } from '../inbox/inbox.js'
import type { HandlerContext } from '../inbox/inbox-types.js'
import { problem, type RouteResponse } from './responses.js'
import {
  invitesRetry,
  isSafe,
  MAX_RESPONSE_BYTES,
  Route,
  type RouteOptions,
  type Scope,
} from './route.js'

export interface IdempotentOptions<Transaction = unknown, Rest extends unknown[] = []>
  extends RouteOptions<Transaction> {
  /** Says whose request it is, such as by the id of the user who is signed in. Each has its own keys. */
  scope(request: Request, ...rest: Rest): Scope | PromiseLike<Scope>
}

export interface RequestContext<Transaction = unknown> extends HandlerContext<Transaction> {
  /** The request's body, for a handler that cannot await it. */
  readonly body: Uint8Array
}

/** What a handler returns on SQLite, where it cannot await. Any other may, too. */
export interface PlainResponse {
  status: number
  headers?: ConstructorParameters<typeof Headers>[0]
  body?: string | Uint8Array | null
}

export type IdempotentHandler<Transaction = unknown, Rest extends unknown[] = []> = (
  request: Request,
  context: RequestContext<Transaction>,
  ...rest: Rest
) => Response | PlainResponse | PromiseLike<Response | PlainResponse>

const NO_BYTES = new Uint8Array()
const STATUSES_WITHOUT_BODY = [204, 205, 304]
const ON_SQLITE = 'On SQLite, handler must be synchronous, and return { status, headers, body }'

/**
 * Makes a Fetch handler safe to retry. Each `Idempotency-Key` runs it once, the key and the response
 * commit with its writes, and a repeat gets that response. Further arguments of the route are passed
 * on to `handler` and `scope`.
 *
 * @example
 * const charge = idempotent(inbox, async (request, { transaction }) => {
 *   const { rows } = await transaction.query('INSERT INTO charges ... RETURNING id')
 *   return Response.json(rows[0], { status: 201 })
 * }, { scope: (request) => userOf(request) })
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function idempotent<Transaction, Rest extends unknown[] = []>(
  inbox: Inbox<Transaction>,
  handler: IdempotentHandler<Transaction, Rest>,
  options: IdempotentOptions<Transaction, Rest> & { transact?: undefined },
): (request: Request, ...rest: Rest) => Promise<Response>
/** With `transact`, the handler gets your ORM's transaction. */
export function idempotent<Transaction, Rest extends unknown[] = []>(
  inbox: Inbox<unknown>,
  handler: IdempotentHandler<Transaction, Rest>,
  options: IdempotentOptions<Transaction, Rest> & { transact: Transact<Transaction> },
): (request: Request, ...rest: Rest) => Promise<Response>
export function idempotent<Transaction, Rest extends unknown[]>(
  inbox: Inbox<unknown>,
  handler: IdempotentHandler<Transaction, Rest>,
  options: IdempotentOptions<Transaction, Rest>,
): (request: Request, ...rest: Rest) => Promise<Response> {
  requireFunction('handler', handler)
  const { scope, ...routeOptions } = options ?? {}
  requireFunction('scope', scope)
  const route = new Route(inbox, routeOptions)
  if (route.isSynchronous && handler.constructor.name === 'AsyncFunction')
    throw new TypeError(ON_SQLITE)

  return async (request, ...rest) => {
    const { method, url, headers } = request
    const { pathname, search } = new URL(url)
    const head = {
      method,
      target: pathname + search,
      key: headers.get('idempotency-key'),
      contentType: headers.get('content-type'),
      scope: isSafe(method) ? undefined : await scope(request, ...rest),
    }
    const body = route.refusalOf(head) ?? (await readRequest(request, route))
    if (!(body instanceof Uint8Array)) return toResponse(body)

    /** A response that will not be stored goes out as it is, so it may be a stream of any length. */
    let unread: { given: Response; standIn: RouteResponse } | undefined
    const response = await route.answer({ ...head, body }, (claimed, isKept) => {
      // Without the first's signal, which fires when the client hangs up.
      const copy = new Request(url, { method, headers, body: bodyInit(body) })
      const context = new BodyContext(claimed, body)
      return after(handler(copy, context, ...rest), (given) => {
        requireObject("The handler's response", given)
        if (!isFetchResponse(given)) return fromPlain(given)
        if (route.isSynchronous) throw new TypeError(ON_SQLITE)
        requireStatus(given.status)
        if (isKept && !invitesRetry(given.status)) return readResponse(given, route.bodyTimeoutMs)
        unread = { given, standIn: { status: given.status, headers: [], body: NO_BYTES } }
        return unread.standIn
      }) as RouteResponse | PromiseLike<RouteResponse>
    })
    return response === unread?.standIn ? unread.given : toResponse(response)
  }
}

class BodyContext<Transaction> implements RequestContext<Transaction> {
  /**
   * An own member, so that a spread has it. All share the getter: one that is made for each request
   * would keep that request alive until a full collection.
   */
  static readonly #signal = {
    enumerable: true,
    get(this: BodyContext<unknown>): AbortSignal {
      return this.#claimed.signal
    },
  }
  declare readonly signal: AbortSignal
  readonly transaction: Transaction
  readonly body: Uint8Array
  readonly #claimed: HandlerContext<Transaction>

  constructor(claimed: HandlerContext<Transaction>, body: Uint8Array) {
    this.transaction = claimed.transaction
    this.body = body
    this.#claimed = claimed
    Object.defineProperty(this, 'signal', BodyContext.#signal)
  }
}

async function readRequest<Transaction>(
  request: Request,
  route: Route<Transaction>,
): Promise<Uint8Array | RouteResponse> {
  if (request.bodyUsed) {
    throw new TypeError("The request's body was read before the route got it: read a clone()")
  }
  if (Number(request.headers.get('content-length')) > route.maxBodyBytes) return route.tooLarge()
  try {
    return (
      (await readBody(request.body, route.maxBodyBytes, route.bodyTimeoutMs)) ?? route.tooSlow()
    )
  } catch {
    return problem(400, "The request's body was cut short")
  }
}

async function readResponse(response: Response, timeoutMs: number): Promise<RouteResponse> {
  const body = await readBody(response.body, MAX_RESPONSE_BYTES, timeoutMs)
  if (!body) throw timeoutError("The response's body, limited by bodyTimeoutMs,", timeoutMs)
  return { status: response.status, headers: [...response.headers], body }
}

/** It stops at the first chunk past `mostBytes`, which it includes. Undefined if the time ran out. */
async function readBody(
  stream: ReadableStream<Uint8Array> | null,
  mostBytes: number,
  timeoutMs: number,
): Promise<Uint8Array | undefined> {
  if (stream === null) return NO_BYTES
  const reader = stream.getReader()
  const cancel = (): void => void reader.cancel().catch(() => {})
  let isLate = false
  const timer = setTimeout(() => {
    isLate = true
    cancel()
  }, timeoutMs)
  const chunks: Uint8Array[] = []
  try {
    for (let length = 0; length <= mostBytes; ) {
      const { done, value } = await reader.read()
      if (done) return isLate ? undefined : Buffer.concat(chunks)
      chunks.push(value)
      length += value.length
    }
    cancel()
    return Buffer.concat(chunks)
  } finally {
    clearTimeout(timer)
  }
}

/** Not by its class: some servers put their own in the global's place. */
function isFetchResponse(response: Response | PlainResponse): response is Response {
  return 'arrayBuffer' in response
}

/** It checks all that `toResponse` would refuse, which must not be found after the commit. */
function fromPlain({ status, headers: given, body }: PlainResponse): RouteResponse {
  requireStatus(status)
  const headers = new Headers(given)
  if (typeof body === 'string' && !headers.has('content-type'))
    headers.set('content-type', 'text/plain;charset=UTF-8')
  const bytes = typeof body === 'string' ? Buffer.from(body) : (body ?? NO_BYTES)
  if (!(bytes instanceof Uint8Array))
    throw new TypeError("The response's body must be a string or a Uint8Array")
  return { status, headers: [...headers], body: bytes }
}

function requireStatus(status: number): void {
  if (Number.isInteger(status) && status >= 200 && status <= 599) return
  throw new TypeError(`The response's status must be from 200 to 599; got ${status}`)
}

function toResponse({ status, headers, body }: RouteResponse): Response {
  return new Response(STATUSES_WITHOUT_BODY.includes(status) ? null : bodyInit(body), {
    status,
    headers,
  })
}

function bodyInit(bytes: Uint8Array): Uint8Array<ArrayBuffer> | null {
  return bytes.length === 0 ? null : (bytes as Uint8Array<ArrayBuffer>)
}

// What the adapters share: an idempotent route on Node's request and response.
import { requireFunction } from '../common/options.js'
import type { Inbox } from '../inbox/inbox.js'
import type { HandlerContext } from '../inbox/inbox-types.js'
import { HeldResponse, type NodeHeaders, type NodeResponse } from './held-response.js'
import { bodyOf, type NodeRequest } from './node-body.js'
import type { RouteResponse } from './responses.js'
import { isSafe, MAX_RESPONSE_BYTES, Route, type RouteOptions, type Scope } from './route.js'
import { noteBodies } from './sent-body.js'
import { shadow, withMute } from './shadow.js'

export interface AdapterOptions<Transaction, Request, Response> extends RouteOptions<Transaction> {
  /** Says whose request it is, such as by the id of the user who is signed in. Each has its own keys. */
  scope(request: Request, response: Response): Scope | PromiseLike<Scope>
}

/** One request, as its framework presents it. */
export interface Exchange<Transaction> {
  method: string
  target: string
  rawRequest: NodeRequest
  rawResponse: NodeResponse
  /** Sets a header in the framework's own way. */
  setHeader(name: string, value: NonNullable<NodeHeaders[string]>): void
  /** Whether the held answer is to an error that arose past the handler, in a hook. */
  answersError?(): boolean
  /** Calls the user's handler. */
  run(context: HandlerContext<Transaction>, run: HeldRun): unknown
}

/** The framework's response. */
export interface HeaderOwner {
  getHeaders(): NodeHeaders
  removeHeader(name: string): unknown
}

export class NodeRoute<Transaction, Request extends object, Response extends HeaderOwner> {
  readonly #route: Route<Transaction>
  readonly #scope: AdapterOptions<Transaction, Request, Response>['scope']

  constructor(
    adapter: string,
    inbox: Inbox<unknown>,
    options: AdapterOptions<Transaction, Request, Response>,
  ) {
    const { scope, ...routeOptions } = options ?? {}
    requireFunction('scope', scope)
    this.#scope = scope
    this.#route = new Route(inbox, routeOptions)
    if (this.#route.isSynchronous) {
      throw new TypeError(
        `${adapter} cannot use a SQLite store, whose handlers must answer synchronously: use idempotent(), or PostgreSQL`,
      )
    }
    noteBodies(this.#route.maxBodyBytes)
  }

  /** Sends the handler's answer, or resolves with the replay or the refusal to send instead. */
  async serve(
    request: Request,
    response: Response,
    exchange: Exchange<Transaction>,
  ): Promise<RouteResponse | undefined> {
    const { method, target, rawRequest } = exchange
    const key = rawRequest.headers['idempotency-key']?.toString()
    // Awaited for every method, so that Node has parsed the end of a request that has no body.
    const scope = await (isSafe(method) ? undefined : this.#scope(request, response))
    const contentType = rawRequest.headers['content-type']?.toString()
    const head = { method, target, key, scope, contentType }
    const body = this.#route.refusalOf(head) ?? (await bodyOf(rawRequest, request, this.#route))
    if (!(body instanceof Uint8Array)) {
      if (body.status === 408) body.headers.push(['connection', 'close'])
      rawRequest.resume()
      return body
    }

    // Node destroys the request of a client that hangs up, with the body that was put back in it.
    const unguard = rawRequest.readableLength > 0 ? keepUntilRead(rawRequest) : undefined
    let run: HeldRun | undefined
    try {
      const answer = await this.#route.answer({ ...head, body }, async (context, isKept) => {
        // An ORM's `transact` may try again.
        if (run) await run.abandon()
        run = new HeldRun(exchange, response, isKept)
        return run.start((started) => exchange.run(context, started))
      })
      if (run?.gave(answer)) return await run.send()
      await run?.abandon()
      return answer
    } catch (error) {
      await run?.abandon()
      throw error
    } finally {
      unguard?.()
    }
  }
}

function keepUntilRead(request: NodeRequest): () => void {
  const destroy = Reflect.get(request, 'destroy').bind(request)
  const unshadow = shadow(request, {
    destroy: (error?: Error) => (request.readableEnded ? destroy(error) : request),
  })
  return () => {
    unshadow()
    request.resume()
  }
}

/** One run of a handler, whose answer is held until its transaction has ended. */
export class HeldRun {
  readonly isKept: boolean
  readonly #exchange: Omit<Exchange<unknown>, 'run'>
  readonly #response: HeaderOwner
  readonly #held: HeldResponse
  readonly #earlierHeaders: NodeHeaders
  readonly #unshadows: (() => void)[] = []
  readonly #failure: Promise<never>
  #reject!: (error: unknown) => void
  #handled: Promise<unknown> | undefined
  #answer: RouteResponse | undefined
  #hasFailed = false
  #state: 'held' | 'sent' | 'abandoned' = 'held'

  constructor(exchange: Omit<Exchange<unknown>, 'run'>, response: HeaderOwner, isKept: boolean) {
    this.isKept = isKept
    this.#exchange = exchange
    this.#response = response
    this.#earlierHeaders = structuredClone(response.getHeaders())
    // What only reads may stream for ever, so it commits as its stream starts.
    const streamFromBytes = isSafe(exchange.method) ? 0 : MAX_RESPONSE_BYTES + 1
    this.#held = new HeldResponse(exchange.rawResponse, streamFromBytes)
    this.#failure = new Promise((_, reject) => {
      this.#reject = reject
    })
  }

  get isSent(): boolean {
    return this.#state === 'sent'
  }

  /** What the handler gets in place of `response`: after a rollback it can no longer answer. */
  guard<Response extends object>(response: Response): Response {
    return withMute(response, () => this.#state === 'abandoned')
  }

  /** Puts `members` on `target` for as long as the answer is held. */
  shadow(target: object, members: object): void {
    this.#unshadows.push(shadow(target, members))
  }

  /** As if the handler had thrown. False if its answer has been sent, so that it is too late. */
  fail(error: unknown): boolean {
    this.#hasFailed = true
    this.#reject(error)
    return !this.isSent
  }

  /** Waits for the answer, and for the handler, which may write or throw after it has answered. */
  async start(handler: (run: HeldRun) => unknown): Promise<RouteResponse> {
    const handled = (async () => handler(this))().catch((error) => this.fail(error))
    const { status, headers, body, isWhole } = await Promise.race([
      this.#failure,
      this.#held.written,
    ])
    if (isWhole) {
      // The commit waits for the handler, so one that goes on may be waiting for the end, as in `pipeline`.
      const timer = setTimeout(() => this.#held.tellOfEnd())
      await Promise.race([this.#failure, handled]).finally(() => clearTimeout(timer))
    }
    this.#handled = handled
    const answersError = this.#exchange.answersError?.()
    this.#answer = { status, headers: this.#headersOfHandler(headers), body, answersError }
    return this.#answer
  }

  gave(answer: RouteResponse): boolean {
    return answer === this.#answer
  }

  /** Rejects if the handler of a stream fails later. */
  async send(): Promise<undefined> {
    this.#state = 'sent'
    for (const unshadow of this.#unshadows) unshadow()
    this.#held.send()
    await Promise.race([this.#failure, this.#handled])
  }

  /** An error handler sees what a failed handler set, as usual, but nothing of an undone answer. */
  async abandon(): Promise<void> {
    if (this.#state !== 'held') return
    this.#state = 'abandoned'
    const keepsHeaders = this.#hasFailed && !this.#held.hasStarted
    // An ORM keeps its connection until `start` has settled.
    this.#reject(new Error('The answer was given up'))
    await this.#held.abandon()
    for (const unshadow of this.#unshadows) unshadow()
    const { rawResponse, setHeader } = this.#exchange
    if (rawResponse.headersSent) return
    if (!keepsHeaders || rawResponse.statusCode < 400) rawResponse.statusCode = 500
    if (keepsHeaders) return
    for (const name of Object.keys(this.#response.getHeaders())) this.#response.removeHeader(name)
    for (const [name, value] of Object.entries(this.#earlierHeaders)) {
      if (value !== undefined) setHeader(name, value)
    }
  }

  /** Earlier middleware sets its own again for a repeat, which may need another origin or id. */
  #headersOfHandler(headers: NodeHeaders): RouteResponse['headers'] {
    return Object.entries(headers)
      .filter(
        ([name, value]) => name !== 'trailer' && `${value}` !== `${this.#earlierHeaders[name]}`,
      )
      .flatMap(([name, value]) => [value].flat().map((each): [string, string] => [name, `${each}`]))
  }
}

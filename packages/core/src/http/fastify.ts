import { requireFunction } from '../common/options.js'
import type { Transact } from '../inbox/caller-claim.js'
import type { Inbox } from '../inbox/inbox.js'
import type { HandlerContext } from '../inbox/inbox-types.js'
import { type NodeResponse, setHeaders } from './held-response.js'
import type { NodeRequest } from './node-body.js'
import { type AdapterOptions, type HeaderOwner, NodeRoute } from './node-route.js'
import type { RouteResponse } from './responses.js'
import { noteUnreadBody } from './sent-body.js'

interface FastifyApp {
  addHook(
    name: 'onError',
    hook: (request: unknown, reply: object, error: unknown, done: () => void) => void,
  ): unknown
  addHook(
    name: 'onRequest',
    hook: (request: { raw: NodeRequest }, reply: unknown, done: () => void) => void,
  ): unknown
}

interface FastifyRequest {
  readonly method: string
  readonly originalUrl: string
  readonly raw: NodeRequest
  readonly server: object
}

interface FastifyReply extends HeaderOwner {
  readonly raw: NodeResponse
  readonly sent: boolean
  header(name: string, value: unknown): unknown
  /** Of any arguments, since a route's schema narrows them. */
  send(...payload: never): unknown
}

/** The request and the reply of any route of `App`. */
type ArgumentsOf<App> = App extends {
  setErrorHandler(
    handler: (
      error: never,
      request: infer Request extends FastifyRequest,
      reply: infer Reply extends FastifyReply,
    ) => never,
  ): unknown
}
  ? { request: Request; reply: Reply }
  : { request: FastifyRequest; reply: FastifyReply }

/** Without a route's type argument its request cannot be inferred, but what its schema types can. */
interface Validated<Body, Params, Query, Headers> {
  body: Body
  params: Params
  query: Query
  headers: Headers
}

type Handler<Transaction, Request, Reply, Result, Server> = (
  this: Server,
  request: Request,
  reply: Reply,
  context: HandlerContext<Transaction>,
) => Result

type RouteHandler<Request, Reply, Result, Server> = (
  this: Server,
  request: Request,
  reply: Reply,
) => Promise<Awaited<Result>>

const watchedApps = new WeakSet<FastifyApp>()
const failedReplies = new WeakSet<object>()

/**
 * As `idempotent`, for a handler of Fastify 5, which gets its transaction after `reply`. `app` is
 * the instance that gets the route.
 *
 * @example
 * app.post('/charges', { schema }, idempotentFastify(app, inbox, async (request, reply, { transaction }) => {
 *   const { rows } = await transaction.query('INSERT INTO charges ... RETURNING id')
 *   return reply.code(201).send(rows[0])
 * }, { scope: (request) => userOf(request) }))
 *
 * @throws {TypeError | RangeError} For a bad argument, or a SQLite store.
 */
export function idempotentFastify<
  Transaction,
  App extends FastifyApp,
  Result,
  Server,
  Body,
  Params,
  Query,
  Headers,
  Request extends FastifyRequest = ArgumentsOf<App>['request'] &
    Validated<Body, Params, Query, Headers>,
  Reply extends FastifyReply = ArgumentsOf<App>['reply'],
>(
  app: App,
  inbox: Inbox<Transaction>,
  handler: Handler<Transaction, Request, Reply, Result, Server>,
  options: AdapterOptions<Transaction, NoInfer<Request>, NoInfer<Reply>> & { transact?: undefined },
): RouteHandler<Request & Validated<Body, Params, Query, Headers>, Reply, Result, Server>
/** With `transact`, the handler gets your ORM's transaction. */
export function idempotentFastify<
  Transaction,
  App extends FastifyApp,
  Result,
  Server,
  Body,
  Params,
  Query,
  Headers,
  Request extends FastifyRequest = ArgumentsOf<App>['request'] &
    Validated<Body, Params, Query, Headers>,
  Reply extends FastifyReply = ArgumentsOf<App>['reply'],
>(
  app: App,
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, Request, Reply, Result, Server>,
  options: AdapterOptions<Transaction, NoInfer<Request>, NoInfer<Reply>> & {
    transact: Transact<Transaction>
  },
): RouteHandler<Request & Validated<Body, Params, Query, Headers>, Reply, Result, Server>
export function idempotentFastify<Transaction>(
  app: FastifyApp,
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, FastifyRequest, FastifyReply, unknown, unknown>,
  options: AdapterOptions<Transaction, FastifyRequest, FastifyReply>,
): RouteHandler<FastifyRequest, FastifyReply, unknown, unknown> {
  if (typeof app?.addHook !== 'function') throw new TypeError('app must be a Fastify instance')
  requireFunction('handler', handler)
  const route = new NodeRoute('idempotentFastify', inbox, options)
  watch(app)

  return async function (request, reply) {
    // A plugin's instance inherits from its parent's, as it does the hooks.
    const { server } = request
    if (app !== server && !Object.prototype.isPrototypeOf.call(app, server))
      throw new TypeError('app must be the Fastify instance that has the route, or one above it')
    const send = reply.send.bind(reply) as (payload: unknown) => unknown
    const takesGzip = acceptsGzip(request.raw)
    let sentError: unknown
    let answer: RouteResponse | undefined
    try {
      answer = await route.serve(request, reply, {
        method: request.method,
        target: request.originalUrl,
        rawRequest: request.raw,
        rawResponse: reply.raw,
        setHeader: (name, value) => reply.header(name, value),
        answersError: () => failedReplies.has(reply),
        run: async (context, run) => {
          let hasSent = false
          const sendHeld = (payload: unknown): unknown => {
            // A later error is Fastify's own, on its way from a failed hook to an error handler.
            const isFailure = payload instanceof Error && (!hasSent || reply.raw.headersSent)
            hasSent = true
            if (!isFailure || !run.fail(payload)) return send(payload)
            sentError = payload
            return reply
          }
          run.shadow(reply, { send: sendHeld })
          // What `onSend` hooks compress is kept so, and only gzip can be undone for a repeat.
          const encoding = takesGzip ? 'gzip' : 'identity'
          if (run.isKept) run.shadow(request.raw.headers, { 'accept-encoding': encoding })
          const guarded = run.guard(reply)
          const returned = handler.call(this, request, guarded, context)
          const payload = await returned
          const sendsLater = returned === undefined
          if (sendsLater || hasSent || reply.sent || reply.raw.headersSent) return
          guarded.send(...([payload] as never))
        },
      })
    } catch (error) {
      // After its `handlerTimeout`, whose error came through `send`, Fastify ignores a throw.
      if (sentError === undefined) throw error
      return send(error)
    }
    if (answer === undefined || reply.sent) return
    reply.raw.statusCode = answer.status
    if (headerOf(answer, 'idempotent-replayed')) return replay(reply, answer, takesGzip)
    for (const [name, value] of answer.headers) reply.header(name, value)
    return send(answer.body)
  }
}

/** Past the serializer and the `onSend` hooks, whose work the kept bytes already hold. */
async function replay(reply: FastifyReply, kept: RouteResponse, takesGzip: boolean): Promise<void> {
  let { headers, body } = kept
  if (!takesGzip && headerOf(kept, 'content-encoding') === 'gzip') {
    const packed = new Blob([body as Uint8Array<ArrayBuffer>]).stream()
    const unpacked = new Response(packed.pipeThrough(new DecompressionStream('gzip')))
    body = new Uint8Array(await unpacked.arrayBuffer())
    headers = headers.filter(([name]) => name !== 'content-encoding' && name !== 'content-length')
  }
  setHeaders(reply.raw, reply.getHeaders())
  setHeaders(reply.raw, headers)
  reply.raw.end(body)
}

function watch(app: FastifyApp): void {
  if (watchedApps.has(app)) return
  app.addHook('onRequest', (request, _reply, done) => {
    noteUnreadBody(request.raw)
    done()
  })
  // A failed hook's error goes to the error handler without passing `send`. Only `onError` shows it.
  app.addHook('onError', (_request, reply, _error, done) => {
    failedReplies.add(reply)
    done()
  })
  watchedApps.add(app)
}

function headerOf({ headers }: RouteResponse, wanted: string): string | undefined {
  return headers.find(([name]) => name === wanted)?.[1]
}

function acceptsGzip({ headers }: NodeRequest): boolean {
  return /\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))/i.test(`${headers['accept-encoding']}`)
}

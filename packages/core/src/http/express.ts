import { requireFunction } from '../common/options.js'
import type { Transact } from '../inbox/caller-claim.js'
import type { Inbox } from '../inbox/inbox.js'
import type { HandlerContext } from '../inbox/inbox-types.js'
import { type NodeResponse, setHeaders } from './held-response.js'
import type { NodeRequest } from './node-body.js'
import { type AdapterOptions, NodeRoute } from './node-route.js'

interface ExpressRequest extends NodeRequest {
  readonly method: string
  readonly originalUrl: string
  next?: Next
}

type Next = (error?: unknown) => void

/** Express tells nobody of later middleware's errors, so its answer could be that of a failure. */
const MUST_ANSWER =
  'An idempotent handler called next() without an answer, and was rolled back. Answer in the handler, or call a Router from it'

type Handler<Transaction, Request, Response> = (
  request: Request,
  response: Response,
  next: Next,
  context: HandlerContext<Transaction>,
) => unknown

/**
 * A route's own request and response are not yet known while its handler is checked, but their `app`
 * is, and an Express application is a function of both.
 */
type ArgumentOf<App, Index extends 0 | 1, Least> = App extends (...args: infer Args) => unknown
  ? Extract<Args[Index], Least & { app: unknown }>
  : Least

type Middleware<Request, Response, App = unknown> = (
  request: Request & { app?: App },
  response: Response,
  next: Next,
) => Promise<void>

/**
 * As `idempotent`, for a handler of Express 5, which gets its transaction after `next`.
 *
 * @example
 * app.post('/charges', express.json(), idempotentExpress(inbox, async (req, res, next, { transaction }) => {
 *   const { rows } = await transaction.query('INSERT INTO charges ... RETURNING id')
 *   res.status(201).json(rows[0])
 * }, { scope: (req) => userOf(req) }))
 *
 * @throws {TypeError | RangeError} For a bad argument, or a SQLite store.
 */
export function idempotentExpress<
  Transaction,
  App,
  Request extends ExpressRequest = ArgumentOf<App, 0, ExpressRequest>,
  Response extends NodeResponse = ArgumentOf<App, 1, NodeResponse>,
>(
  inbox: Inbox<Transaction>,
  handler: Handler<Transaction, Request, Response>,
  options: AdapterOptions<Transaction, Request, Response> & { transact?: undefined },
): Middleware<Request, Response, App>
/** With `transact`, the handler gets your ORM's transaction. */
export function idempotentExpress<
  Transaction,
  App,
  Request extends ExpressRequest = ArgumentOf<App, 0, ExpressRequest>,
  Response extends NodeResponse = ArgumentOf<App, 1, NodeResponse>,
>(
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, Request, Response>,
  options: AdapterOptions<Transaction, Request, Response> & { transact: Transact<Transaction> },
): Middleware<Request, Response, App>
export function idempotentExpress<Transaction>(
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, ExpressRequest, NodeResponse>,
  options: AdapterOptions<Transaction, ExpressRequest, NodeResponse>,
): Middleware<ExpressRequest, NodeResponse> {
  requireFunction('handler', handler)
  const route = new NodeRoute('idempotentExpress', inbox, options)

  return async (request, response, next) => {
    let goOn: (() => void) | undefined
    const answer = await route.serve(request, response, {
      method: request.method,
      target: request.originalUrl,
      rawRequest: request,
      rawResponse: response,
      setHeader: (name, value) => response.setHeader(name, value),
      run(context, run) {
        goOn = undefined
        const catchErrors = (pass: Next): Next =>
          run.guard({
            next(error?: unknown) {
              const isError = error && error !== 'route' && error !== 'router'
              if (!isError && response.headersSent) {
                // Middleware that follows an answer, such as a logger, is no part of the transaction.
                if (run.isSent) pass(error)
                else goOn = () => pass(error)
                return
              }
              const failure = isError ? error : new TypeError(MUST_ANSWER)
              if (!run.fail(failure)) pass(failure)
            },
          }).next
        // `sendFile`, `render` and `format` report their errors here.
        run.shadow(request, { next: catchErrors(request.next ?? next) })
        return handler(request, run.guard(response), catchErrors(next), context)
      },
    })
    if (answer === undefined) return goOn?.()
    // Middleware that limits a request's time may have answered meanwhile.
    if (response.headersSent) return
    response.statusCode = answer.status
    setHeaders(response, answer.headers)
    response.end(answer.body)
  }
}

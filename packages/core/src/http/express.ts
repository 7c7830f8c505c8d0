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

type Handler<Transaction, Request, Response> = (
  request: Request,
  response: Response,
  next: Next,
  context: HandlerContext<Transaction>,
) => unknown

type Middleware<Request, Response> = (
  request: Request,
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
  Request extends ExpressRequest,
  Response extends NodeResponse,
>(
  inbox: Inbox<Transaction>,
  handler: Handler<Transaction, Request, Response>,
  options: AdapterOptions<Transaction, Request, Response> & { transact?: undefined },
): Middleware<Request, Response>
/** With `transact`, the handler gets your ORM's transaction. */
export function idempotentExpress<
  Transaction,
  Request extends ExpressRequest,
  Response extends NodeResponse,
>(
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, Request, Response>,
  options: AdapterOptions<Transaction, Request, Response> & { transact: Transact<Transaction> },
): Middleware<Request, Response>
export function idempotentExpress<Transaction>(
  inbox: Inbox<unknown>,
  handler: Handler<Transaction, ExpressRequest, NodeResponse>,
  options: AdapterOptions<Transaction, ExpressRequest, NodeResponse>,
): Middleware<ExpressRequest, NodeResponse> {
  requireFunction('handler', handler)
  const route = new NodeRoute('idempotentExpress', inbox, options)

  return async (request, response, next) => {
    let wentOn = false
    const answer = await route.serve(request, response, {
      method: request.method,
      target: request.originalUrl,
      rawRequest: request,
      rawResponse: response,
      setHeader: (name, value) => response.setHeader(name, value),
      // Express tells nobody of later middleware's errors, so the status is the only sign of one.
      answersError: (status) => wentOn && status >= 400,
      run(context, run) {
        // With no error, the request goes on, and whatever answers it does so under the hold.
        const catchErrors = (pass: Next): Next =>
          run.guard({
            next(error?: unknown) {
              const isError = error && error !== 'route' && error !== 'router'
              if (!isError) wentOn = true
              if (!isError || !run.fail(error)) pass(error)
            },
          }).next
        // `sendFile`, `render` and `format` report their errors here.
        run.shadow(request, { next: catchErrors(request.next ?? next) })
        return handler(request, run.guard(response), catchErrors(next), context)
      },
    })
    // Middleware that limits a request's time may have answered meanwhile.
    if (answer === undefined || response.headersSent) return
    response.statusCode = answer.status
    setHeaders(response, answer.headers)
    response.end(answer.body)
  }
}

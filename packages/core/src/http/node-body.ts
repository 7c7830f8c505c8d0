// The bytes that stand for the body of a Node request in its fingerprint.
import { withDeadline } from '../common/deadline.js'
import { problem, type RouteResponse } from './responses.js'
import type { Route } from './route.js'
import { type IncomingStream, type SentBody, sentBodyOf } from './sent-body.js'

/** The members that the adapters use of Node's `IncomingMessage`, or of its twin for HTTP/2. */
export interface NodeRequest extends IncomingStream {
  readonly complete?: boolean
  readonly destroyed: boolean
  readonly readableEnded: boolean
  read(size: number): unknown
  unshift(chunk: Uint8Array): void
  resume(): unknown
  on(event: string, listener: () => void): unknown
  removeListener(event: string, listener: () => void): unknown
}

/** Where body parsers leave what they read. */
interface Parsed {
  body?: unknown
  rawBody?: unknown
}

export async function bodyOf<Transaction>(
  stream: NodeRequest,
  parsed: Parsed,
  route: Route<Transaction>,
): Promise<Uint8Array | RouteResponse> {
  const declared = stream.headers['content-length']
  if (Number(declared) > route.maxBodyBytes) return route.tooLarge()
  if (!stream.readableDidRead) return peek(stream, route)
  const sent = sentBodyOf(stream)
  // Otherwise it flows past a handler that means to read it.
  if (sent && (stream.readableEnded || parsed.body !== undefined)) return restOf(sent, route)
  if (parsed.rawBody instanceof Uint8Array && parsed.rawBody.length > 0) return parsed.rawBody
  // What a parser made of it is no stand-in: a validator may have added the time, or dropped a field.
  const reason = sent
    ? 'middleware is still reading it. Await its end, or leave it to the handler'
    : 'it was read before the route was made, or on a stream that is not of node:http. Make the route at start-up, or keep the bytes in `rawBody`'
  throw new TypeError(`The request's body cannot be compared with a repeat's: ${reason}`)
}

/** A parser of forms may be done before the last bytes have arrived. */
async function restOf<Transaction>(
  sent: SentBody,
  route: Route<Transaction>,
): Promise<Uint8Array | RouteResponse> {
  if (!sent.isSettled) {
    const settled = () => new Promise<void>((resolve) => (sent.onSettled = resolve))
    await withDeadline({ timeoutMs: route.bodyTimeoutMs, what: 'The body' }, settled).catch(
      () => {},
    )
  }
  return sent.isSettled ? (sent.bytes ?? route.tooLarge()) : route.tooSlow()
}

/** Reads a body that no parser took, and puts it back for the handler. */
function peek<Transaction>(
  stream: NodeRequest,
  route: Route<Transaction>,
): Uint8Array | Promise<Uint8Array | RouteResponse> {
  // Listening to an empty stream that has arrived would emit its `end` before the handler listens.
  // The length comes first, since on AWS Lambda a request is `complete` before its stream has a byte.
  const declared = stream.headers['content-length']
  const isEmpty =
    declared === undefined ? stream.complete && stream.readableLength === 0 : Number(declared) === 0
  if (isEmpty) return new Uint8Array()
  return new Promise((resolve) => {
    const finish = (outcome: Uint8Array | RouteResponse): void => {
      clearTimeout(timer)
      stream.removeListener('readable', take)
      stream.removeListener('close', cutShort)
      // Node starts no flow for the handler until it has seen, a tick later, that the listener left.
      setTimeout(resolve, 0, outcome)
    }
    const cutShort = (): void => finish(problem(400, "The request's body was cut short"))
    const take = (): void => {
      const body = wholeBodyOf(stream, route.maxBodyBytes)
      if (stream.readableLength > route.maxBodyBytes) finish(route.tooLarge())
      else if (body) finish(body)
    }
    const timer = setTimeout(() => finish(route.tooSlow()), route.bodyTimeoutMs)
    if (stream.destroyed) return cutShort()
    stream.on('readable', take)
    stream.on('close', cutShort)
  })
}

/** For a `readable` event. It leaves the bytes in the stream, and gives them once all have arrived. */
function wholeBodyOf(stream: NodeRequest, mostBytes: number): Uint8Array | undefined {
  // With nothing to read, the event tells of the end.
  if (stream.readableLength === 0) return new Uint8Array()
  while (stream.readableLength <= mostBytes) {
    // Only a stream that has ended gives fewer bytes than it is asked for.
    const asked = stream.readableLength + 1
    const bytes = stream.read(asked) as Uint8Array | null
    if (bytes === null) break
    // At once, or `end` would be emitted.
    stream.unshift(bytes)
    if (bytes.length < asked) return bytes
  }
  return undefined
}

// The bytes that stand for the body of a Node request in its fingerprint.
import { strictJson } from '../common/json.js'
import { fingerprintOf, withoutBoundary } from './identity.js'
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
  file?: unknown
  files?: unknown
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
  // The key was set by middleware, or no server of Node's made the request, as on AWS Lambda.
  const bytes = Buffer.from(describeParsed(parsed, stream.headers['content-type']?.toString()))
  if (declared === undefined && bytes.length > route.maxBodyBytes) return route.tooLarge()
  // The description can be longer than the body was, and must not count against the limit.
  return bytes.length <= route.maxBodyBytes ? bytes : Buffer.from(fingerprintOf('', '', bytes))
}

/** A parser of forms may be done before the last bytes have arrived. */
async function restOf<Transaction>(
  sent: SentBody,
  route: Route<Transaction>,
): Promise<Uint8Array | RouteResponse> {
  let timer: ReturnType<typeof setTimeout> | undefined
  const tooSlow = new Promise<RouteResponse>((resolve) => {
    timer = setTimeout(() => resolve(route.tooSlow()), route.bodyTimeoutMs)
  })
  const body = await Promise.race([sent(), tooSlow])
  clearTimeout(timer)
  return body ?? route.tooLarge()
}

/** Reads a body that no parser took, and puts it back for the handler. */
function peek<Transaction>(
  stream: NodeRequest,
  route: Route<Transaction>,
): Uint8Array | Promise<Uint8Array | RouteResponse> {
  // Listening to an empty stream that has arrived would emit its `end` before the handler listens.
  const isEmpty = stream.headers['content-length'] === '0'
  if (isEmpty || (stream.complete && stream.readableLength === 0)) return new Uint8Array()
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

function describeParsed(parsed: Parsed, contentType: string | undefined): string {
  const { file, files } = parsed
  // A validator may have put the time or a new id in `body`, so the bytes that were sent come first.
  const hasSentBytes = parsed.rawBody instanceof Uint8Array && parsed.rawBody.length > 0
  // A parser that only collects the bytes leaves a form's boundary in them.
  const [body, rawBody] = [hasSentBytes ? undefined : parsed.body, parsed.rawBody].map((value) => {
    if (value instanceof Uint8Array) return withoutBoundary(value, contentType)
    if (typeof value !== 'string' || !contentType?.startsWith('multipart/')) return value
    return withoutBoundary(Buffer.from(value), contentType)
  })
  const uploads = [file, files].filter((each) => each && Object.keys(each).length > 0)
  if (body === undefined && rawBody === undefined && uploads.length === 0)
    throw cannotCompare('it was read, and is in neither `body` nor `rawBody`')
  if (!uploads.every(holdsBytes)) throw cannotCompare('its uploads are not in memory')
  const extras = rawBody === undefined && uploads.length === 0 ? '' : describe([rawBody, uploads])
  return describe(body) + extras
}

function holdsBytes(value: unknown): boolean {
  if (value instanceof Uint8Array) return true
  return typeof value === 'object' && value !== null && Object.values(value).some(holdsBytes)
}

/** JSON for what JSON can hold, and a text of its own for what JSON would lose. It must not change. */
function describe(value: unknown, seen = new Map<object, number>()): string {
  if (typeof value === 'string') return JSON.stringify(value)
  if (typeof value === 'bigint') return `${value}n`
  if (typeof value === 'function') return 'function'
  if (typeof value !== 'object' || value === null)
    return Object.is(value, -0) ? '-0' : String(value)
  // The parts of a form may refer to each other.
  if (seen.has(value)) return `@${seen.get(value)}`
  seen.set(value, seen.size)
  const inner = (member: unknown): string => describe(member, seen)
  if (Array.isArray(value)) return `[${value.map(inner)}]`
  if (value instanceof ArrayBuffer) return inner(new Uint8Array(value))
  if (value instanceof Uint8Array) return `<${Buffer.from(value).toString('base64')}>`
  if (Symbol.asyncIterator in value || value instanceof Blob)
    throw cannotCompare('it holds a stream or a Blob')
  if (Symbol.iterator in value) return `(${Array.from(value as Iterable<unknown>, inner)})`
  if ('toJSON' in value && typeof value.toJSON === 'function') return inner(value.toJSON())
  let fields = Object.entries(value)
  // This throws for an instance that keeps its contents behind getters or methods.
  if (fields.length === 0) strictJson(value, "A part of the request's body")
  // An upload may keep the stream that its bytes came from.
  if (fields.some(([, field]) => field instanceof Uint8Array))
    fields = fields.filter(
      ([, field]) => !(Symbol.asyncIterator in Object(field) && field.readableEnded),
    )
  return `{${fields.map(([name, field]) => `${inner(name)}:${inner(field)}`)}}`
}

function cannotCompare(reason: string): Error {
  return new TypeError(
    `The request's body cannot be compared with a repeat's: ${reason}. Parse it into memory, or leave it to the handler`,
  )
}

import { setMaxListeners } from 'node:events'
import type { IncomingMessage, ServerResponse } from 'node:http'
import fresh from 'fresh'
import parseRange from 'range-parser'
import { BadContentError, isRaw } from '../../content/unixfs/read-node.js'
import { BlockTimeoutError } from '../../files/sync/on-demand.js'
import { describeSystemError } from '../../runtime/errors.js'
import { BodySender, type Reply } from './body-sender.js'
import type { BlockCache } from './cache.js'
import type { Reading } from './reading.js'
import { Refusal, type Resource, type Site } from './site.js'
import type { RequestCounts } from './types.js'
import type { Versions } from './versions.js'

/** Of those that cannot be answered at once. Each may hold a block. */
const MOST_OPEN_REQUESTS = 2048
const PROBLEM_SHOWN_MS = 60_000
/** A larger file is streamed, so that its buffer is used again. */
const LARGEST_AT_ONCE_BYTES = 256 * 1024
const REQUEST_ENDED = new Error('The request has ended')
const OUTDATED = new Error('A newer version is served')

interface ResponderInit {
  cache: BlockCache
  versions: Versions
  admits(host: string | undefined): boolean
}

/** Answers HTTP requests, each from one version. */
export class Responder {
  readonly counts: RequestCounts = { hits: 0, misses: 0, failed: 0, sentBytes: 0, savedBytes: 0 }
  readonly #init: ResponderInit
  readonly #bodies = new BodySender()
  /** The requests that may still begin anew with a newer version. */
  readonly #movable = new Map<ServerResponse, Reading>()
  #openRequests = 0
  #failure: { reason: string; atMs: number } | undefined

  constructor(init: ResponderInit) {
    this.#init = init
    // The origin no longer has what the new version has changed.
    init.versions.onSwitch(() => {
      for (const [response, reading] of this.#movable)
        if (!response.headersSent) reading.interrupt(OUTDATED)
    })
  }

  get problem(): string | undefined {
    const { reason, atMs = 0 } = this.#failure ?? {}
    return performance.now() - atMs < PROBLEM_SHOWN_MS ? reason : undefined
  }

  readonly respond = (request: IncomingMessage, response: ServerResponse): void => {
    try {
      const { method, url = '' } = request
      if (!this.#init.admits(request.headers.host))
        throw new Refusal(
          403,
          'This gateway does not answer to that host name. To admit it, start the gateway with --allow-host <name>.',
        )
      if (method !== 'GET' && method !== 'HEAD')
        throw new Refusal(405, 'This gateway is read-only', { allow: 'GET, HEAD' })
      const queryAt = url.indexOf('?')
      const path = queryAt === -1 ? url : url.slice(0, queryAt)
      const known = this.#init.versions.served?.routes.get(path)
      if (known && this.#sendAtOnce(request, response, known)) return
      if (this.#openRequests >= MOST_OPEN_REQUESTS)
        throw new Refusal(503, 'Too many requests are open', { 'retry-after': '1' })
      void this.#stream(request, response, path, url.slice(path.length))
    } catch (error) {
      this.#refuse(response, error)
    }
  }

  /** A small cached file takes no promise, timer or signal. */
  #sendAtOnce(request: IncomingMessage, response: ServerResponse, resource: Resource): boolean {
    const { content, size } = resource
    if (content instanceof Uint8Array || !isRaw(content) || size > LARGEST_AT_ONCE_BYTES)
      return false
    const block = this.#init.cache.read(content.id)
    if (block === undefined) return false
    const { status, headers, start, end } = replyTo(request, resource)
    response
      .writeHead(status, headers)
      .end(end - start === size ? block : block.subarray(start, end))
    this.counts.hits++
    this.counts.sentBytes += end - start
    this.counts.savedBytes += end - start
    return true
  }

  /** Never rejects. */
  async #stream(request: IncomingMessage, response: ServerResponse, path: string, query: string) {
    const { versions } = this.#init
    const ended = new AbortController()
    const { signal } = ended
    const end = (): void => ended.abort(REQUEST_ENDED)
    setMaxListeners(0, signal)
    // A response that is queued behind another on its connection hears of no close.
    request.once('close', end)
    response.once('close', end)
    this.#openRequests++
    let reading: Reading | undefined
    let sentBytes = 0
    const onSent = (bytes: number): void => {
      sentBytes += bytes
      this.counts.sentBytes += bytes
    }
    const answerFrom = async (site: Site, isMovable: boolean): Promise<void> => {
      reading = versions.reading(site, signal)
      if (isMovable) this.#movable.set(response, reading)
      else this.#movable.delete(response)
      const resource = await site.find(reading, path, query)
      const sending = { response, reading, signal, onSent }
      await this.#bodies.send(resource, replyTo(request, resource), sending)
    }
    try {
      // Anew only once, so that a stream of versions cannot keep it from its answer.
      await answerFrom(versions.served ?? (await versions.first(signal)), true).catch((error) => {
        if (error !== OUTDATED || response.headersSent) throw error
        return answerFrom(versions.current as Site, false)
      })
    } catch (error) {
      if (!signal.aborted) this.#refuse(response, error)
    } finally {
      end()
      this.#movable.delete(response)
      this.#openRequests--
      this.counts[reading?.isMiss === false ? 'hits' : 'misses']++
      this.counts.savedBytes += Math.max(0, sentBytes - (reading?.fetchedBytes ?? 0))
    }
  }

  #refuse(response: ServerResponse, error: unknown): void {
    const { status, message, headers } = refusalFor(error)
    if (status >= 500) {
      this.counts.failed++
      this.#failure = { reason: message, atMs: performance.now() }
    }
    if (response.headersSent) {
      // A plain close could pass for the body's end, behind a proxy that drops the length.
      // A socket that is reset while it shuts down would never close.
      if (response.socket?.writable) response.socket.resetAndDestroy()
      else response.destroy()
      return
    }
    const body = `${message}\n`
    response.writeHead(status, {
      ...headers,
      'content-type': 'text/plain; charset=utf-8',
      'content-length': Buffer.byteLength(body),
      'cache-control': 'no-cache',
      'x-content-type-options': 'nosniff',
    })
    response.end(body)
  }
}

function refusalFor(error: unknown): Refusal {
  if (error instanceof Refusal) return error
  if (error instanceof BlockTimeoutError) return new Refusal(504, error.message)
  if (error instanceof BadContentError) return new Refusal(502, error.message)
  return new Refusal(500, `The request failed: ${describeSystemError(error)}`)
}

/** @throws {Refusal} For an `If-Match` that fails, or a range that lies past the end. */
function replyTo(request: IncomingMessage, { headers, size }: Resource): Reply {
  const { range, 'if-range': ifRange, 'if-none-match': ifNoneMatch } = request.headers
  const { etag } = headers
  if (!meetsIfMatch(request.headers['if-match'], etag))
    throw new Refusal(412, 'The content is not the one that If-Match names')
  // Without the request's Cache-Control, which `fetch` sets to no-cache in every conditional one.
  if (ifNoneMatch && fresh({ 'if-none-match': ifNoneMatch }, { etag })) {
    const kept = { ...(etag && { etag }), 'cache-control': headers['cache-control'] }
    return { status: 304, headers: kept, start: 0, end: 0 }
  }
  const whole = { status: 200, headers, start: 0, end: request.method === 'HEAD' ? 0 : size }
  if (!range?.startsWith('bytes=') || whole.end === 0 || (ifRange && ifRange !== etag)) return whole
  // The parser refuses a suffix that is longer than the file, which HTTP reads as all of it.
  const isAll = Number(/^bytes=-(\d+)$/.exec(range)?.[1]) > size
  const ranges = parseRange(size, isAll ? 'bytes=0-' : range, { combine: true })
  if (ranges === -1)
    throw new Refusal(416, 'The range is past the end', { 'content-range': `bytes */${size}` })
  // HTTP lets a server ignore a range that is malformed, or has several parts.
  if (ranges === -2 || ranges.length > 1) return whole
  const [{ start, end: last }] = ranges
  const part = {
    'content-range': `bytes ${start}-${last}/${size}`,
    'content-length': `${last + 1 - start}`,
  }
  return { status: 206, headers: { ...headers, ...part }, start, end: last + 1 }
}

/** HTTP compares these tags strongly, so a weak one never matches. */
function meetsIfMatch(ifMatch: string | undefined, etag: string | undefined): boolean {
  if (ifMatch === undefined || ifMatch === '*') return true
  return ifMatch.split(',').some((tag) => tag.trim() === etag && !etag.startsWith('W/'))
}

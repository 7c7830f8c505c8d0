// A response as plain data: our own refusals, and the stored form, which docs/reference/formats.md
// describes.
import type { OnceValue } from '../inbox/once.js'
import { StoreDamagedError, StoreVersionError } from '../inbox/store-errors.js'

export interface RouteResponse {
  status: number
  /** With names in lower case. A name may come several times, as `set-cookie` does. */
  headers: [name: string, value: string][]
  body: Uint8Array
  /** An error handler's answer is sent, but rolled back and not kept, whatever its status. */
  answersError?: boolean
}

const FORMAT = 1
/** A cookie may be a credential, which must not lie in the store. The others are of one connection. */
const NOT_KEPT = ['set-cookie', 'connection', 'keep-alive', 'transfer-encoding']

interface StoredHead extends Pick<RouteResponse, 'status' | 'headers'> {
  format: number
  length: number
}

export function toStored({ status, headers, body }: RouteResponse): OnceValue {
  const head: StoredHead = {
    format: FORMAT,
    status,
    headers: headers.filter(([name]) => !NOT_KEPT.includes(name.toLowerCase())),
    length: body.length,
  }
  return { result: head, bytes: body }
}

export function replayOf({ result, bytes = new Uint8Array() }: OnceValue): RouteResponse {
  const { format, status, headers, length } = result as StoredHead
  if (format > FORMAT) {
    throw new StoreVersionError(
      `This key's response has format ${format}, and this softstate reads format ${FORMAT}: upgrade it`,
    )
  }
  if (length !== bytes.length) {
    throw new StoreDamagedError(`This key's response has ${bytes.length} of its ${length} bytes`)
  }
  return { status, headers: [...headers, ['idempotent-replayed', 'true']], body: bytes }
}

const TITLES = {
  400: 'Bad Request',
  403: 'Forbidden',
  408: 'Request Timeout',
  409: 'Conflict',
  413: 'Content Too Large',
  422: 'Unprocessable Content',
  503: 'Service Unavailable',
}

/** One of our own refusals, as in RFC 9457. */
export function problem(status: keyof typeof TITLES, detail: string): RouteResponse {
  const headers: RouteResponse['headers'] = [['content-type', 'application/problem+json']]
  if (status === 409 || status === 503) headers.push(['retry-after', '1'])
  const json = JSON.stringify({ type: 'about:blank', title: TITLES[status], status, detail })
  return { status, headers, body: new TextEncoder().encode(json) }
}

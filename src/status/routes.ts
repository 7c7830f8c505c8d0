import { timingSafeEqual } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import type { IncomingMessage, RequestListener } from 'node:http'
import { unescape as percentDecode } from 'node:querystring'
import { describeError } from '../runtime/errors.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { withoutSecrets } from '../runtime/secret.js'
import { lookUp } from './look-up.js'
import { METRICS_CONTENT_TYPE, toMetrics } from './metrics.js'
import { isFromOwnUser } from './own-user.js'
import type { Report, StatusSource } from './types.js'
import { toView } from './view.js'

interface Reply {
  status: number
  type: string
  body: string | Buffer
}

/** The same folder from src/, from dist/ and from the command's bundle. */
const PAGE_FOLDER = new URL('../status/page/', import.meta.url)
const PAGE_FILES = new Map([
  ['/', ['index.html', 'text/html']],
  ['/page.css', ['page.css', 'text/css']],
  ['/page.js', ['page.js', 'text/javascript']],
  ['/icon.svg', ['icon.svg', 'image/svg+xml']],
])

const HEADERS = {
  allow: 'GET, HEAD',
  'cache-control': 'no-store',
  'content-security-policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
}

/** Any port, so that a forwarded one works. It is the name that gives away a rebound domain. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i

const NOT_YOURS =
  'This node is in a closed group, so only its own user and root may read its status.'

const NO_KEY =
  'This node is in a closed group, so its status is only at the address that `softstate status` gives its own user.'

/** @param key Given, what is private is only below `/<key>/`, whoever asks. */
export function statusRoutes(
  source: StatusSource,
  report: () => Report,
  key?: string,
): RequestListener {
  return async (request, response) => {
    const reply = await route(source, report, request, key).catch((error) =>
      refusal(error instanceof InvalidOptionsError ? 400 : 500, describeError(error)),
    )
    response.writeHead(reply.status, { ...HEADERS, 'content-type': reply.type }).end(reply.body)
  }
}

async function route(
  source: StatusSource,
  report: () => Report,
  request: IncomingMessage,
  key: string | undefined,
): Promise<Reply> {
  if (!LOOPBACK_HOST.test(request.headers.host ?? '')) {
    return refusal(403, 'This server answers only to 127.0.0.1 and localhost.')
  }
  if (request.method !== 'GET' && request.method !== 'HEAD') {
    return refusal(405, 'This server is read-only.')
  }
  const [asked] = (request.url ?? '').split('?')
  const keyed = key === undefined ? undefined : pathBelow(key, asked)
  const path = keyed ?? asked
  const why = key === undefined ? NOT_YOURS : NO_KEY
  async function mayRead(): Promise<boolean> {
    if (key !== undefined) return keyed !== undefined
    return !source.status().closedGroup || isFromOwnUser(request.socket)
  }
  if (path === '/healthz') {
    const { verdict } = report()
    // A headline names no file, hash or peer.
    const shown = (await mayRead()) ? verdict : { ...verdict, detail: why, next: undefined }
    return json(shown, verdict.level === 'bad' ? 503 : 200)
  }
  if (path === '/metrics') {
    const body = await toMetrics(report(), source)
    return { status: 200, type: METRICS_CONTENT_TYPE, body }
  }
  if (!(await mayRead())) return refusal(403, why)
  if (path === '/status.json') return json(report())
  if (path === '/view.json') return json(toView(report(), source))
  if (path.startsWith('/cid/')) {
    return json(lookUp(percentDecode(path.slice('/cid/'.length)), source))
  }
  const [name, type] = PAGE_FILES.get(path) ?? []
  if (name === undefined) return refusal(404, 'There is no such page.')
  const body = await readFile(new URL(name, PAGE_FOLDER))
  return { status: 200, type: `${type}; charset=utf-8`, body }
}

function pathBelow(key: string, path: string): string | undefined {
  const start = Buffer.from(`/${key}/`)
  const given = Buffer.from(path).subarray(0, start.length)
  const isBelow = given.length === start.length && timingSafeEqual(given, start)
  return isBelow ? path.slice(start.length - 1) : undefined
}

/** What the routes give is passed on to logs and monitors, so a group's secret is in none. */
function json(value: object, status = 200): Reply {
  return { status, type: 'application/json', body: `${withoutSecrets(JSON.stringify(value))}\n` }
}

function refusal(status: number, error: string): Reply {
  return json({ error }, status)
}

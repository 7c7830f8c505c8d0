import { extname } from 'node:path/posix'
import { LRUCache } from 'lru-cache'
import { contentType } from 'mime-types'
import { cidOf, type Link } from '../../content/unixfs/block.js'
import { linkTo } from '../../content/unixfs/read-node.js'
import type { Version } from '../../files/sync/source.js'
import { listFolder } from './listing.js'
import { type Found, findPublic, findTop, isEntryName } from './paths.js'
import type { Reading } from './reading.js'

const INDEX = 'index.html'
const ROUTES_BYTES = 32 * 1024 * 1024
/** About what a route takes besides its path and page. */
const ROUTE_BYTES = 1024
const LISTING_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

/** What a path is answered with: a file's first block, or a listing. */
export interface Resource {
  content: Link | Buffer
  /** For errors. */
  path: string
  size: number
  /** Of a 200. A listing that is not whole has no `etag`. */
  headers: Record<string, string>
}

/** The request gets this status, and the message as text. */
export class Refusal extends Error {
  readonly status: number
  readonly headers: Record<string, string>

  constructor(status: number, message: string, headers: Record<string, string> = {}) {
    super(message)
    this.status = status
    this.headers = headers
  }
}

/** One version, as the paths of a web site. */
export class Site {
  readonly version: Version
  /** By the path as requests spell it. */
  readonly routes = new LRUCache<string, Resource>({
    maxSize: ROUTES_BYTES,
    sizeCalculation: ({ content }, path) =>
      ROUTE_BYTES + 2 * path.length + (content instanceof Uint8Array ? content.length : 0),
  })
  readonly #cacheControl: string

  constructor(version: Version, cacheControl: string) {
    this.version = version
    this.#cacheControl = cacheControl
  }

  async top({ load }: Reading): Promise<Found | undefined> {
    return findTop(load, linkTo(this.version.root), this.version.path)
  }

  /**
   * @param query With its `?`. A redirect keeps it.
   * @throws {Refusal} Also for a redirect.
   */
  async find(reading: Reading, urlPath: string, query: string): Promise<Resource> {
    const known = this.routes.get(urlPath)
    if (known) return known
    const resource = await this.#resolve(reading, urlPath, query)
    if (resource.headers.etag) this.routes.set(urlPath, resource)
    return resource
  }

  async #resolve(reading: Reading, urlPath: string, query: string): Promise<Resource> {
    const names = namesIn(urlPath)
    const path = names.join('/')
    const top = names.every(isEntryName) ? await this.top(reading) : undefined
    const found = top && (await findPublic(reading.load, top, names))
    const hasSlash = urlPath.endsWith('/')
    if (!top || !found || (found.node.type === 'file' && hasSlash && names.length > 0))
      throw new Refusal(404, 'Not found')
    const { link, node } = found
    if (node.type === 'file') return this.#file(link, node.size, path || this.version.name)
    if (!hasSlash) {
      const location = `/${names.map(encodeURIComponent).join('/')}/${query}`
      throw new Refusal(301, 'This is a folder', { location })
    }
    const index = await findPublic(reading.load, top, [...names, INDEX])
    if (index?.node.type === 'file')
      return this.#file(index.link, index.node.size, [...names, INDEX].join('/'))
    const { page, isWhole } = await listFolder(reading, node, path)
    const headers = {
      ...this.#headers(INDEX, page.length),
      'content-security-policy': LISTING_POLICY,
      ...(isWhole ? { etag: `"listing-${cidOf(link)}"` } : { 'cache-control': 'no-store' }),
    }
    return { content: page, path, size: page.length, headers }
  }

  #file(link: Link, size: number, path: string): Resource {
    const headers = { ...this.#headers(path, size), etag: `"${cidOf(link)}"` }
    return { content: link, path, size, headers }
  }

  #headers(path: string, size: number): Record<string, string> {
    return {
      'content-type': contentType(extname(path)) || 'application/octet-stream',
      'content-length': `${size}`,
      'cache-control': this.#cacheControl,
      'accept-ranges': 'bytes',
      'x-content-type-options': 'nosniff',
    }
  }
}

function namesIn(urlPath: string): string[] {
  try {
    // Node reads the bytes of a path that was sent unescaped as Latin-1.
    const text = Buffer.from(urlPath, 'latin1').toString()
    if (text.startsWith('/')) return text.split('/').filter(Boolean).map(decodeURIComponent)
  } catch {}
  throw new Refusal(400, 'The path must start with a slash, and be percent-encoded UTF-8')
}

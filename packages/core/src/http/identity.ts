// What makes two requests the same. The id and the fingerprint are stored, so neither may change.
import { ROUTE_ID_PREFIX } from '../inbox/batch.js'

export const MAX_KEY_LENGTH = 255

/** A string of RFC 8941, whose parameters mean nothing here. */
const QUOTED = /^"((?:[ !#-[\]-~]|\\["\\])*)"(?:;[^,]*)?$/
/** Visible ASCII without a quote, or the comma that joins two headers. */
const BARE = /^[!#-+\--~]+$/
const MULTIPART = /^multipart\/.*?;\s*boundary=(?:"([^"]+)"|([^\s;]+))/i

/** The key in an `Idempotency-Key` header. Undefined if it is malformed. */
export function parseKey(header: string): string | undefined {
  const key = BARE.test(header) ? header : QUOTED.exec(header)?.[1].replace(/\\(.)/g, '$1')
  return key && key.length <= MAX_KEY_LENGTH ? key : undefined
}

/** Undefined if the user's `scope` gave nothing. */
export function parseScope(scope: unknown): string | undefined {
  if (scope === undefined || scope === null || scope === '' || Number.isNaN(scope)) return undefined
  if (['string', 'number', 'bigint'].includes(typeof scope)) return `${scope}`
  // As text, every object would be the same user.
  throw new TypeError(`scope must give a string or a number; got ${typeof scope}`)
}

export function idOf(scope: string, key: string): string {
  return ROUTE_ID_PREFIX + sha256(Buffer.from(JSON.stringify([scope, key])))
}

export function fingerprintOf(method: string, target: string, body: Uint8Array): string {
  return sha256(Buffer.concat([Buffer.from(JSON.stringify([method, target])), body]))
}

/** A client that sends a form again picks a new boundary, so only the parts may count. */
export function withoutBoundary(
  body: Uint8Array,
  contentType: string | null | undefined,
): Uint8Array {
  const [, quoted, bare] = MULTIPART.exec(contentType ?? '') ?? []
  const boundary = quoted ?? bare
  if (boundary === undefined) return body
  return Buffer.from(JSON.stringify(Buffer.from(body).toString('latin1').split(`--${boundary}`)))
}

/** Not by Web Crypto, whose every digest is a trip to another thread. */
function sha256(bytes: Uint8Array): string {
  return process.getBuiltinModule('node:crypto').hash('sha256', bytes, 'base64url')
}

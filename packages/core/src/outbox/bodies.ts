// A message's body as a store keeps it: bytes, JSON, or for a dead letter JSON with tagged values.
import { strictJson } from '../common/json.js'

type StoredBody = string | Uint8Array

const MOST_OUTGOING_MIB = 1
/** A dead letter has been accepted already, and holds back its key until it is stored. */
const MOST_DEAD_LETTER_MIB = 64
/** It starts a text that has tagged values, as no JSON does, and is the member that names their kind. */
const TAG = '~'

const REVIVERS: Record<string, (contents: never) => unknown> = {
  number: Number,
  bigint: BigInt,
  bytes: bytesOf,
  // A handler that calls `toString()` would get another text from plain bytes.
  buffer: (text: string) => Object(globalThis).Buffer?.from(text, 'base64') ?? bytesOf(text),
  date: (text: string) => new Date(text),
  map: (entries: [unknown, unknown][]) => new Map(entries),
  set: (members: unknown[]) => new Set(members),
  object: Object.fromEntries,
}

const encoder = new TextEncoder()

export function outgoingBody(body: unknown, name: string): StoredBody {
  const stored = isBytes(body) ? body : strictJson(body, name, { refusesBytes: true })
  return withinLimit(stored, name, MOST_OUTGOING_MIB)
}

/** It also keeps what a decoder of messages may give and JSON cannot hold. */
export function deadLetterBody(body: unknown, name: string): StoredBody {
  if (isBytes(body)) {
    const bytes = withinLimit(body, name, MOST_DEAD_LETTER_MIB)
    return isBuffer(body) ? TAG + JSON.stringify(tagged(body, body)) : bytes
  }
  const text = strictJson(body, name, { refusesBytes: true, replace: tagged })
  return withinLimit(text?.includes(`{"${TAG}":`) ? TAG + text : text, name, MOST_DEAD_LETTER_MIB)
}

export function readBody(stored: StoredBody): unknown {
  if (typeof stored !== 'string') return new Uint8Array(stored)
  if (!stored.startsWith(TAG)) return JSON.parse(stored)
  return JSON.parse(stored.slice(1), (_, value) =>
    hasTag(value) ? REVIVERS[value[TAG]](value.contents as never) : value,
  )
}

function tagged(original: unknown, value: unknown): object | undefined {
  const as = (kind: string, contents: unknown): object => ({ [TAG]: kind, contents })
  if (isBytes(original)) return as(isBuffer(original) ? 'buffer' : 'bytes', base64Of(original))
  if (original instanceof Date) return as('date', value ?? 'invalid')
  if (typeof value === 'bigint') return as('bigint', `${value}`)
  if (typeof value === 'number' && !Number.isFinite(value)) return as('number', `${value}`)
  if (value instanceof Map) return as('map', [...value])
  if (value instanceof Set) return as('set', [...value])
  if (!hasTag(value)) return undefined
  const entries = Object.entries(value).filter(([, member]) => member !== undefined)
  return as('object', entries)
}

function hasTag(value: unknown): value is { [TAG]: string; contents: unknown } {
  return typeof value === 'object' && value !== null && Object.hasOwn(value, TAG)
}

function bytesOf(base64: string): Uint8Array {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))
}

function base64Of(bytes: Uint8Array): string {
  let text = ''
  for (let at = 0; at < bytes.length; at += 8192)
    text += String.fromCharCode(...bytes.subarray(at, at + 8192))
  return btoa(text)
}

function withinLimit(stored: StoredBody | undefined, name: string, mostMib: number): StoredBody {
  if (stored === undefined) throw new TypeError(`${name} is missing. For no body, give null`)
  const mostBytes = mostMib * 2 ** 20
  const isText = typeof stored === 'string'
  // A UTF-16 unit takes one to three bytes, so most texts need no counting.
  const mayBeOver = isText && stored.length <= mostBytes && 3 * stored.length > mostBytes
  if ((mayBeOver ? encoder.encode(stored) : stored).length > mostBytes) {
    throw new RangeError(`${name} must be at most ${mostMib} MiB (${mostBytes} bytes)`)
  }
  return isText ? stored : new Uint8Array(stored)
}

/** Of any realm, since a test runner may have its own. */
function isBytes(value: unknown): value is Uint8Array {
  return ArrayBuffer.isView(value) && Object(value)[Symbol.toStringTag] === 'Uint8Array'
}

function isBuffer(bytes: Uint8Array): boolean {
  return 'readUInt8' in bytes
}

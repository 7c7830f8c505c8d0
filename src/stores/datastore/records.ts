import {
  type KeptResult,
  type MessageId,
  type SeenId,
  StoreDamagedError,
  type StoreSettings,
  StoreVersionError,
} from '@softstate/core'
import {
  MAX_ID_LENGTH,
  parseKeptResult,
  readStoreSettings,
  stringifyKeptResult,
} from '@softstate/core/internal'
// The stored format, which docs/reference/formats.md describes. Numbers are little-endian.
import { crc32c } from '../crc32c.js'

const HEAD_VERSION = 2
const SEGMENT_VERSION = 2
const CHECKSUM_BYTES = 4
/** The version and two numbers. */
const HEADER_BYTES = 17
/** From version 2, a segment has a third: how many segments it replaces. */
const SEGMENT_HEADER_BYTES = 21

// An entry starts with 16 bits: these flags, and the id's length.
const HAS_TIME = 0x8000
const IS_STRING = 0x4000
const IS_WIDE = 0x2000
const HAS_RESULT = 0x1000
const IS_FORGOTTEN = 0x0800
const LENGTH_MASK = 0x07ff

export interface Head {
  /** Chosen at random by the Inbox that opened the store last. */
  owner: number
  /** At least this many segments were written. */
  written: number
  /** Absent in version 1. */
  settings?: Partial<StoreSettings>
}

export interface Entry extends SeenId {
  result?: KeptResult
  /** It cancels the id's older entries. */
  isForgotten?: boolean
}

interface SegmentHeader {
  number: number
  /** The oldest segment that was still needed when this one was written. */
  oldestKept: number
  /** It holds the entries of this many segments just before it, which are no longer read. */
  replaces: number
}

export interface Segment extends SegmentHeader {
  /** Oldest first. */
  entries: Entry[]
}

export function encodeHead({ owner, written, settings }: Required<Head>): Uint8Array {
  const json = new TextEncoder().encode(JSON.stringify(settings))
  const bytes = new Uint8Array(HEADER_BYTES + json.length + CHECKSUM_BYTES)
  bytes.set(json, HEADER_BYTES)
  return seal(bytes, HEAD_VERSION, owner, written)
}

export function decodeHead(bytes: Uint8Array, key: string): Head {
  const view = unseal(bytes, key, HEAD_VERSION)
  const [owner, written] = [view.getFloat64(1, true), view.getFloat64(9, true)]
  if (!isCount(owner) || !isCount(written)) throw damaged(key, 'has a wrong header')
  if (bytes[0] === 1) return { owner, written }
  try {
    const json = new TextDecoder().decode(bytes.subarray(HEADER_BYTES, -CHECKSUM_BYTES))
    return { owner, written, settings: readStoreSettings(JSON.parse(json)) }
  } catch {
    throw damaged(key, 'has wrong settings')
  }
}

/** For the check before each write, which has no use for the settings. */
export function decodeOwner(bytes: Uint8Array, key: string): number {
  return unseal(bytes, key, HEAD_VERSION).getFloat64(1, true)
}

export function encodeSegment(header: SegmentHeader, entries: Entry[]): Uint8Array {
  let room = SEGMENT_HEADER_BYTES + CHECKSUM_BYTES
  const results: Uint8Array[] = []
  for (const { id, result } of entries) {
    room += 10 + id.length * (typeof id === 'string' ? 2 : 1)
    if (result === undefined) continue
    const text = new TextEncoder().encode(stringifyKeptResult(result))
    results.push(text)
    room += 4 + text.length
  }
  const bytes = new Uint8Array(room)
  const view = new DataView(bytes.buffer)
  let at = SEGMENT_HEADER_BYTES
  let nextResult = 0
  let timeMs: number | undefined
  for (const { id, seenAtMs, result, isForgotten } of entries) {
    const start = at
    let flags = isForgotten ? IS_FORGOTTEN : 0
    at += 2
    if (seenAtMs !== timeMs) {
      flags |= HAS_TIME
      timeMs = seenAtMs
      view.setFloat64(at, timeMs, true)
      at += 8
    }
    if (typeof id === 'string') flags |= writeString(view, at, id)
    else bytes.set(id, at)
    at += flags & IS_WIDE ? 2 * id.length : id.length
    if (result !== undefined) {
      const text = results[nextResult++]
      flags |= HAS_RESULT
      view.setUint32(at, text.length, true)
      bytes.set(text, at + 4)
      at += 4 + text.length
    }
    view.setUint16(start, flags | id.length, true)
  }
  return sealSegment(bytes.slice(0, at + CHECKSUM_BYTES), header)
}

/** The ids among `from` up to `to` for which `isChosen` is 1, as ranges of one buffer. */
interface IdRanges {
  bytes: Uint8Array
  starts: Uint32Array
  ends: Uint32Array
  isChosen: Uint8Array
  from: number
  to: number
}

/** A segment for `sealSegment`, with no object made for an id. Undefined if none is chosen. */
export function encodeRanges(ranges: IdRanges, seenAtMs: number): Uint8Array | undefined {
  const { bytes, starts, ends, isChosen, from, to } = ranges
  let entryBytes = 0
  for (let id = from; id < to; id++) entryBytes += isChosen[id] * (2 + ends[id] - starts[id])
  if (entryBytes === 0) return undefined
  const segment = new Uint8Array(SEGMENT_HEADER_BYTES + 8 + entryBytes + CHECKSUM_BYTES)
  const view = new DataView(segment.buffer)
  const source = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  for (let id = from, at = SEGMENT_HEADER_BYTES; id < to; id++) {
    if (isChosen[id] === 0) continue
    const isFirst = at === SEGMENT_HEADER_BYTES
    const end = ends[id]
    let start = starts[id]
    view.setUint16(at, (isFirst ? HAS_TIME : 0) | (end - start), true)
    if (isFirst) view.setFloat64(at + 2, seenAtMs, true)
    at += isFirst ? 10 : 2
    for (; start + 4 <= end; start += 4, at += 4)
      view.setInt32(at, source.getInt32(start, true), true)
    while (start < end) segment[at++] = bytes[start++]
  }
  return segment
}

/** Each segment's first entry has a time, so their entries can be joined as they are. */
export function joinSegments(header: SegmentHeader, segments: Uint8Array[]): Uint8Array {
  const bodies = segments.map((bytes) => bytes.subarray(SEGMENT_HEADER_BYTES, -CHECKSUM_BYTES))
  const frameBytes = SEGMENT_HEADER_BYTES + CHECKSUM_BYTES
  const bytes = new Uint8Array(bodies.reduce((sum, body) => sum + body.length, frameBytes))
  let at = SEGMENT_HEADER_BYTES
  for (const body of bodies) {
    bytes.set(body, at)
    at += body.length
  }
  return sealSegment(bytes, header)
}

/** Fills in the header and the checksum. */
export function sealSegment(
  bytes: Uint8Array,
  { number, oldestKept, replaces }: SegmentHeader,
): Uint8Array {
  new DataView(bytes.buffer).setUint32(HEADER_BYTES, replaces, true)
  return seal(bytes, SEGMENT_VERSION, number, oldestKept)
}

/** Code units, not UTF-8, which cannot tell lone surrogates apart. Returns the entry's flags. */
function writeString(view: DataView, at: number, id: string): number {
  let allBits = 0
  for (let index = 0; index < id.length; index++) {
    const unit = id.charCodeAt(index)
    allBits |= unit
    view.setUint8(at + index, unit)
  }
  if (allBits < 256) return IS_STRING
  for (let index = 0; index < id.length; index++) {
    view.setUint16(at + 2 * index, id.charCodeAt(index), true)
  }
  return IS_STRING | IS_WIDE
}

export function decodeSegment(bytes: Uint8Array, key: string, number: number): Segment {
  const view = unseal(bytes, key, SEGMENT_VERSION)
  const oldestKept = view.getFloat64(9, true)
  const firstAt = bytes[0] === 1 ? HEADER_BYTES : SEGMENT_HEADER_BYTES
  if (view.byteLength < firstAt) throw damaged(key, 'has a wrong header')
  const replaces = bytes[0] === 1 ? 0 : view.getUint32(HEADER_BYTES, true)
  if (
    view.getFloat64(1, true) !== number ||
    !isCount(oldestKept) ||
    oldestKept + replaces > number
  ) {
    throw damaged(key, 'has a wrong header')
  }
  const entries: Entry[] = []
  let seenAtMs = Number.NaN
  for (let at = firstAt; at < view.byteLength; ) {
    const flags = at + 2 <= view.byteLength ? view.getUint16(at, true) : 0
    const length = flags & LENGTH_MASK
    const start = at + (flags & HAS_TIME ? 10 : 2)
    const end = start + (flags & IS_WIDE ? 2 * length : length)
    const fits = length >= 1 && length <= MAX_ID_LENGTH && end <= view.byteLength
    if (fits && flags & HAS_TIME) seenAtMs = view.getFloat64(at + 2, true)
    if (!fits || !Number.isFinite(seenAtMs)) throw damaged(key, `has a wrong entry at byte ${at}`)
    const entry: Entry = { id: readId(bytes.subarray(start, end), flags), seenAtMs }
    if (flags & IS_FORGOTTEN) entry.isForgotten = true
    entries.push(entry)
    at = end
    if (flags & HAS_RESULT) {
      at += 4 + (end + 4 <= view.byteLength ? view.getUint32(end, true) : 0)
      entry.result = parseKeptResult(new TextDecoder().decode(bytes.subarray(end + 4, at)))
      if (at > view.byteLength || !entry.result)
        throw damaged(key, `has a wrong result at byte ${end}`)
    }
  }
  return { number, oldestKept, replaces, entries }
}

function readId(bytes: Uint8Array, flags: number): MessageId {
  if (flags & IS_WIDE) {
    const unitAt = (_: unknown, index: number): number =>
      bytes[2 * index] | (bytes[2 * index + 1] << 8)
    return String.fromCharCode(...Array.from({ length: bytes.length / 2 }, unitAt))
  }
  return flags & IS_STRING ? Reflect.apply(String.fromCharCode, null, bytes) : bytes
}

function seal(bytes: Uint8Array, version: number, first: number, second: number): Uint8Array {
  const view = new DataView(bytes.buffer)
  view.setUint8(0, version)
  view.setFloat64(1, first, true)
  view.setFloat64(9, second, true)
  view.setUint32(bytes.length - CHECKSUM_BYTES, crc32c(bytes.subarray(0, -CHECKSUM_BYTES)), true)
  return bytes
}

/** Every version starts with its number and ends with this checksum, so newer is not damaged. */
function unseal(bytes: Uint8Array, key: string, latestVersion: number): DataView {
  const end = bytes.length - CHECKSUM_BYTES
  const whole = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  if (end < 1 || whole.getUint32(end, true) !== crc32c(bytes.subarray(0, end))) {
    throw damaged(key, 'fails its checksum')
  }
  if (bytes[0] > latestVersion) {
    throw new StoreVersionError(
      `The record ${key} has format ${bytes[0]}, and this softstate reads format ${latestVersion}: upgrade it`,
    )
  }
  if (bytes[0] === 0 || end < HEADER_BYTES) throw damaged(key, 'has a wrong header')
  return new DataView(bytes.buffer, bytes.byteOffset, end)
}

function isCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0
}

export function damaged(key: string, problem: string): Error {
  return new StoreDamagedError(`The store is damaged (${key} ${problem}) and was left as it is`)
}

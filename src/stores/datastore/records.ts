import {
  type MessageId,
  type SeenId,
  StoreDamagedError,
  type StoreSettings,
  StoreVersionError,
} from '@softstate/core'
import { MAX_ID_LENGTH, readStoreSettings } from '@softstate/core/internal'
// The stored format, which docs/formats.md describes. Numbers are little-endian.
import { crc32c } from '../crc32c.js'

const HEAD_VERSION = 2
const SEGMENT_VERSION = 1
const CHECKSUM_BYTES = 4
/** The version and two numbers. */
const HEADER_BYTES = 17

// An entry starts with 16 bits: these flags, and the id's length.
const HAS_TIME = 0x8000
const IS_STRING = 0x4000
const IS_WIDE = 0x2000
const LENGTH_MASK = 0x1fff

export interface Head {
  /** Chosen at random by the Inbox that opened the store last. */
  owner: number
  /** At least this many segments were written. */
  written: number
  /** Absent in version 1. */
  settings?: Partial<StoreSettings>
}

export interface Segment {
  number: number
  /** The oldest segment that was still needed when this one was written. */
  oldestKept: number
  /** Oldest first. */
  entries: SeenId[]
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

export function encodeSegment({ number, oldestKept, entries }: Segment): Uint8Array {
  let room = HEADER_BYTES + CHECKSUM_BYTES
  for (const { id } of entries) room += 10 + id.length * (typeof id === 'string' ? 2 : 1)
  const bytes = new Uint8Array(room)
  const view = new DataView(bytes.buffer)
  let at = HEADER_BYTES
  let timeMs: number | undefined
  for (const { id, seenAtMs } of entries) {
    const start = at
    let flags = 0
    at += 2
    if (seenAtMs !== timeMs) {
      flags = HAS_TIME
      timeMs = seenAtMs
      view.setFloat64(at, timeMs, true)
      at += 8
    }
    if (typeof id === 'string') flags |= writeString(view, at, id)
    else bytes.set(id, at)
    at += flags & IS_WIDE ? 2 * id.length : id.length
    view.setUint16(start, flags | id.length, true)
  }
  return sealSegment(bytes.slice(0, at + CHECKSUM_BYTES), number, oldestKept)
}

/** The ids among `from` up to `to` for which `isChosen` is 1, as ranges of one buffer. */
export interface IdRanges {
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
  const segment = new Uint8Array(HEADER_BYTES + 8 + entryBytes + CHECKSUM_BYTES)
  const view = new DataView(segment.buffer)
  const source = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  for (let id = from, at = HEADER_BYTES; id < to; id++) {
    if (isChosen[id] === 0) continue
    const isFirst = at === HEADER_BYTES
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

/** Fills in the header and the checksum. */
export function sealSegment(bytes: Uint8Array, number: number, oldestKept: number): Uint8Array {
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
  if (view.getFloat64(1, true) !== number || !isCount(oldestKept) || oldestKept > number) {
    throw damaged(key, 'has a wrong header')
  }
  const entries: SeenId[] = []
  let seenAtMs = Number.NaN
  for (let at = HEADER_BYTES; at < view.byteLength; ) {
    const flags = at + 2 <= view.byteLength ? view.getUint16(at, true) : 0
    const length = flags & LENGTH_MASK
    const start = at + (flags & HAS_TIME ? 10 : 2)
    const end = start + (flags & IS_WIDE ? 2 * length : length)
    const fits = length >= 1 && length <= MAX_ID_LENGTH && end <= view.byteLength
    if (fits && flags & HAS_TIME) seenAtMs = view.getFloat64(at + 2, true)
    if (!fits || !Number.isFinite(seenAtMs)) throw damaged(key, `has a wrong entry at byte ${at}`)
    entries.push({ id: readId(bytes.subarray(start, end), flags), seenAtMs })
    at = end
  }
  return { number, oldestKept, entries }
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

import { requireChoice, requireNumber, requireObject, withDefaults } from '../common/options.js'
import { isBytes } from '../keys/key.js'
import { MAX_KEY_LENGTH } from '../keys/shape.js'

/** 1 to 1,024 UTF-16 units or bytes. A string and a byte array are never the same id. */
export type MessageId = string | Uint8Array

export interface SeenId {
  id: MessageId
  /** Wall-clock milliseconds. */
  seenAtMs: number
}

export interface DeduplicatorConfig {
  /** `'exact'`, the default, compares whole ids. `'bloom'` uses small, fixed memory and can err. */
  mode?: 'exact' | 'bloom'
  /** Default: 100,000. Exact mode allocates as it fills. */
  maxTrackedMessages?: number
  /** How long an id is remembered. Default: one hour. `Infinity` is allowed. */
  retentionMs?: number
  /** Whether retention runs from an id's first copy, the default, or from its latest. */
  expiry?: 'first-seen' | 'last-seen'
  /** The most that Bloom mode may take new ids for duplicates. Default: 0.01. */
  falsePositiveRate?: number
}

export type Settings = Readonly<Required<DeduplicatorConfig>>

export const DEFAULTS: Settings = {
  mode: 'exact',
  maxTrackedMessages: 100_000,
  retentionMs: 3_600_000,
  expiry: 'first-seen',
  falsePositiveRate: 0.01,
}

/** Lays `config` over `base`, and checks the result. */
export function resolveConfig(config: DeduplicatorConfig, base: Settings = DEFAULTS): Settings {
  requireObject('config', config)
  const settings = withDefaults(base, config)
  requireChoice('mode', settings.mode, ['exact', 'bloom'])
  requireChoice('expiry', settings.expiry, ['first-seen', 'last-seen'])
  requireNumber(
    'maxTrackedMessages',
    settings.maxTrackedMessages,
    'a whole number above 0',
    (count) => Number.isSafeInteger(count) && count > 0,
  )
  requireNumber('retentionMs', settings.retentionMs, 'above 0', (ms) => ms > 0)
  requireNumber(
    'falsePositiveRate',
    settings.falsePositiveRate,
    'above 0 and below 1',
    (rate) => rate > 0 && rate < 1,
  )
  return settings
}

export function checkId(id: MessageId): void {
  if (typeof id !== 'string' && !isBytes(id)) {
    throw new TypeError(`id must be a string or a Uint8Array; got ${id === null ? id : typeof id}`)
  }
  if (id.length < 1 || id.length > MAX_KEY_LENGTH) {
    throw new RangeError(`id must have a length of 1 to ${MAX_KEY_LENGTH}; got ${id.length}`)
  }
}

export function readSeenId(entry: SeenId): SeenId {
  if (typeof entry !== 'object' || entry === null) {
    throw new TypeError('An entry must be an object with id and seenAtMs')
  }
  const id = bytesFromJson(entry.id) ?? entry.id
  checkId(id)
  requireNumber('seenAtMs', entry.seenAtMs, 'finite', Number.isFinite)
  return { id, seenAtMs: entry.seenAtMs }
}

/** `JSON.stringify` writes a `Uint8Array` as `{"0":7,"1":255}`. */
function bytesFromJson(id: unknown): Uint8Array | undefined {
  if (Object.prototype.toString.call(id) !== '[object Object]') return undefined
  const members = Object.entries(id as object)
  const bytes = Uint8Array.from(members, ([, byte]) => byte)
  const areBytes = members.every(([name, byte], at) => name === `${at}` && byte === bytes[at])
  return areBytes && bytes.length > 0 ? bytes : undefined
}

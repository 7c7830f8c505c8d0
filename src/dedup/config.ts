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

const DEFAULTS: Settings = {
  mode: 'exact',
  maxTrackedMessages: 100_000,
  retentionMs: 3_600_000,
  expiry: 'first-seen',
  falsePositiveRate: 0.01,
}

/** Lays `config` over `base`, and checks the result. */
export function resolveConfig(config: DeduplicatorConfig, base: Settings = DEFAULTS): Settings {
  if (typeof config !== 'object' || config === null) throw new TypeError('config must be an object')
  const given = Object.entries(config).filter(([, value]) => value !== undefined)
  for (const [name] of given) {
    if (!Object.hasOwn(DEFAULTS, name)) throw new TypeError(`Unknown setting: ${name}`)
  }
  const settings: Settings = { ...base, ...Object.fromEntries(given) }
  checkChoice('mode', settings.mode, ['exact', 'bloom'])
  checkChoice('expiry', settings.expiry, ['first-seen', 'last-seen'])
  checkNumber(
    'maxTrackedMessages',
    settings.maxTrackedMessages,
    'a whole number above 0',
    (count) => Number.isSafeInteger(count) && count > 0,
  )
  checkNumber('retentionMs', settings.retentionMs, 'above 0', (ms) => ms > 0)
  checkNumber(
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

export function checkSeenId(entry: SeenId): void {
  if (typeof entry !== 'object' || entry === null) {
    throw new TypeError('An entry must be an object with id and seenAtMs')
  }
  checkId(entry.id)
  checkNumber('seenAtMs', entry.seenAtMs, 'finite', Number.isFinite)
}

export function checkNumber(
  name: string,
  value: unknown,
  range: string,
  isInRange: (value: number) => boolean,
): void {
  if (typeof value !== 'number') throw new TypeError(`${name} must be a number`)
  if (!isInRange(value)) throw new RangeError(`${name} must be ${range}; got ${value}`)
}

function checkChoice(name: string, value: unknown, choices: string[]): void {
  const rule = `${name} must be '${choices.join("' or '")}'`
  if (typeof value !== 'string') throw new TypeError(rule)
  if (!choices.includes(value)) throw new RangeError(`${rule}; got '${value}'`)
}

import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { isText, isTexts, VersionedJson } from '../runtime/versioned-json.js'
import type { Filter } from './filter.js'

/** Version 1 recorded it whether or not it was given, and this was its default. */
const OLD_DEFAULT_MAX = 10_000_000

/** What a store's ids were taken from. Those of another key would pass for repeats. */
interface KeysRecord {
  /** Empty for whole lines. */
  keys: string[]
  /** Only from version 1. Since then the Inbox keeps the cap. */
  max?: number
}

export const KEYS_RECORD = new VersionedJson<KeysRecord>({
  version: 2,
  parse({ key, keys, max }, version) {
    if (version === 2) return isTexts(keys) ? { keys } : undefined
    if ((key !== null && !isText(key)) || typeof max !== 'number') return undefined
    return { keys: key === null ? [] : [key], max: max === OLD_DEFAULT_MAX ? Infinity : max }
  },
})

export function requireSameKeys(place: string, recorded: KeysRecord, keys: string[]): void {
  if (JSON.stringify(recorded.keys) === JSON.stringify(keys)) return
  throw new InvalidOptionsError(
    `${place} was made ${describeKeys(recorded.keys)}, and cannot be used ${describeKeys(keys)}`,
  )
}

/** Not before there is an id, so that a mistyped key does not claim a new store. */
export function recordingFirst(record: () => Promise<void>, pass: Filter['pass']): Filter['pass'] {
  let recorded: Promise<void> | undefined
  return async (...args) => {
    recorded ??= record()
    await recorded
    await pass(...args)
  }
}

function describeKeys(keys: string[]): string {
  return keys.length === 0 ? 'without --key' : `with --key ${keys.join(' --key ')}`
}

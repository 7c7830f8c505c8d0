import { StoreDamagedError, StoreVersionError } from '@softstate/core'
import type { Datastore, Key } from 'interface-datastore'

const MAX_RECORD_BYTES = 1 << 20

interface RecordFormat<Value> {
  /** The version that is written. Versions start at 1. */
  version: number
  /** The field that holds it. Default: `version`. */
  versionField?: string
  /** A longer record is damaged. Default: 1 MiB. */
  maxBytes?: number
  /** Checks a record of this or an earlier version. Gives undefined, or throws, if it is damaged. */
  parse(fields: Record<string, unknown>, version: number): Value | undefined
}

type Check<Value> = (value: unknown) => value is Value

export const isText = (value: unknown): value is string => typeof value === 'string'
export const isNumber = (value: unknown): value is number => Number.isFinite(value)
export const isPort = (value: unknown): value is number =>
  Number.isInteger(value) && Number(value) > 0 && Number(value) < 65_536
export const isTexts = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every(isText)

/** For text that `parse` does not throw at. */
export function parsesAs(parse: (text: string) => unknown): Check<string> {
  return (value): value is string => isText(value) && parse(value) !== undefined
}

/** The `parse` of a record that has a check for each field. Other fields are dropped. */
export function shaped<Value>(checks: { [Name in keyof Value]: Check<Value[Name]> }) {
  return (fields: Record<string, unknown>): Value | undefined => {
    const entries = Object.entries<Check<unknown>>(checks)
    if (!entries.every(([name, check]) => check(fields[name]))) return undefined
    return Object.fromEntries(entries.map(([name]) => [name, fields[name]])) as Value
  }
}

/** For an array of objects that have a check for each field. */
export function listOf<Item>(checks: Parameters<typeof shaped<Item>>[0]): Check<Item[]> {
  return (value): value is Item[] => Array.isArray(value) && value.every(shaped(checks))
}

/**
 * A small stored record: one JSON object that names its version. Reading throws
 * `StoreVersionError` for a later version, and `StoreDamagedError` for anything else unreadable.
 */
export class VersionedJson<Value extends object> {
  readonly #format: Required<RecordFormat<Value>>

  constructor(format: RecordFormat<Value>) {
    this.#format = { versionField: 'version', maxBytes: MAX_RECORD_BYTES, ...format }
  }

  encode(value: Value): Uint8Array {
    const { versionField, version } = this.#format
    return new TextEncoder().encode(JSON.stringify({ [versionField]: version, ...value }))
  }

  /** @param where Names the record in an error. */
  decode(bytes: Uint8Array, where: string): Value {
    const { versionField, version: latest, maxBytes, parse } = this.#format
    let cause: unknown
    try {
      const fields = bytes.length <= maxBytes && JSON.parse(new TextDecoder().decode(bytes))
      const version = fields?.[versionField]
      const isVersion = Number.isInteger(version) && version >= 1
      if (isVersion && version > latest) {
        throw new StoreVersionError(
          `${where} has version ${version}, from a newer softstate; this one reads ${latest}. Upgrade it.`,
        )
      }
      const value = isVersion ? parse(fields, version) : undefined
      if (value !== undefined) return value
    } catch (error) {
      if (error instanceof StoreVersionError) throw error
      cause = error
    }
    throw new StoreDamagedError(`${where} is damaged, and is left as it is`, { cause })
  }

  /** Undefined if the key is absent. */
  async get(datastore: Datastore, key: Key, where = `${key}`): Promise<Value | undefined> {
    return (await datastore.has(key)) ? this.decode(await datastore.get(key), where) : undefined
  }

  async put(datastore: Datastore, key: Key, value: Value): Promise<void> {
    await datastore.put(key, this.encode(value))
  }
}

import { StoreDamagedError, StoreVersionError } from '@softstate/core/internal'
import type { Datastore, Key } from 'interface-datastore'

const MAX_RECORD_BYTES = 1 << 20

/**
 * Reads a JSON object with a `version` field. Undefined if the key is absent.
 *
 * @throws {StoreVersionError} If its version is above `version`.
 * @throws {StoreDamagedError} If it is anything else that `isValid` would not get or accept.
 */
export async function readVersioned<Value>(
  datastore: Datastore,
  key: Key,
  { version, isValid }: { version: number; isValid(value: Partial<Value>): boolean },
): Promise<Value | undefined> {
  if (!(await datastore.has(key))) return undefined
  const value = parseJson(await datastore.get(key)) as { version?: number } | undefined
  if (Number.isInteger(value?.version) && (value?.version as number) > version) {
    throw new StoreVersionError(
      `${key} has version ${value?.version}, and this softstate reads ${version}. Upgrade it.`,
    )
  }
  if (value?.version !== version || !isValid(value as Partial<Value>)) {
    throw new StoreDamagedError(`${key} is damaged, and is left as it is`)
  }
  return value as Value
}

export function encodeJson(value: object): Uint8Array {
  return new TextEncoder().encode(JSON.stringify(value))
}

function parseJson(bytes: Uint8Array): unknown {
  try {
    return bytes.length > MAX_RECORD_BYTES ? undefined : JSON.parse(new TextDecoder().decode(bytes))
  } catch {
    return undefined
  }
}

// The stored format, which docs/reference/formats.md describes.
import type { MessageId } from '../../dedup/config.js'
import { StoreDamagedError } from '../../inbox/store-errors.js'

/** A namespace keeps it until it has a result, so that older consumers can go on sharing it. */
export const PLAIN_FORMAT = '1'
export const FORMAT = '2'
/** An integer, which Redis holds without an allocation. */
export const HANDLED = '1'
export const CLAIM_PREFIX = 'claim:'
export const RESULT_PREFIX = 'result:'

export function formatKey(encodedNamespace: string): string {
  return `softstate:${encodedNamespace}:format`
}

export function settingKey(encodedNamespace: string, name: string): string {
  return `softstate:${encodedNamespace}:setting:${name}`
}

/** Says that every setting ever given is stored, so that a missing one was never given. */
export function hasSettingsKey(encodedNamespace: string): string {
  return `softstate:${encodedNamespace}:has-settings`
}

/** Holds a raised retention until every stored id has been given it. */
export function raisingKey(encodedNamespace: string): string {
  return `softstate:${encodedNamespace}:raising`
}

/** Never written. It lies in the namespace, so the rights that hold for the ids hold for it. */
export function probeKey(encodedNamespace: string): string {
  return `softstate:${encodedNamespace}:probe`
}

export function idKey(encodedNamespace: string, id: MessageId): string {
  const prefix = `softstate:${encodedNamespace}`
  if (typeof id !== 'string') {
    return `${prefix}:b:${Buffer.from(id).toString('base64url')}`
  }
  // UTF-8 turns every lone surrogate into the same character.
  if (/\p{Cs}/u.test(id)) return `${prefix}:u:${Buffer.from(id, 'utf16le').toString('base64url')}`
  return `${prefix}:s:${id}`
}

/** For the MATCH of SCAN. An encoded namespace has no character that is special there. */
export function idKeyPattern(encodedNamespace: string): string {
  return `softstate:${encodedNamespace}:[bsu]:*`
}

export function damagedKey(key: string): Error {
  return new StoreDamagedError(`The Redis key ${key} holds an unknown value, and was left as it is`)
}

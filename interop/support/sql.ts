import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import { ROOT } from './project.js'

export const SQL_TRAITS = { hasTransactions: true, keepsResults: true, forgets: true }
export const DAY_MS = 86_400_000

export const nothing = () => {}
export const refuse = () => {
  throw new Error('refused')
}
export const named = (name, message = /./) => ({ name, message: expect.stringMatching(message) })

export const numbered = (count, prefix = 'm') =>
  Array.from({ length: count }, (_, index) => `${prefix}${index}`)

/** The longest ids, of characters that no index can compress. */
export const LONGEST_IDS = [682, 683, 1024].map((length) =>
  String.fromCharCode(...Array.from({ length }, (_, at) => 0x800 + ((at * at * 7919) % 0xc000))),
)

export const fixtureSql = (name, file = 'dump.sql') =>
  readFileSync(join(ROOT, 'test/fixtures', name, file), 'utf8')

/** Checks an Inbox on the namespace `billing.eu` of either store's fixture. */
export async function expectFixture(inbox) {
  expect(inbox.settings).toMatchObject({ retentionMs: Infinity, expiry: 'last-seen' })
  const ids = ['order-1', 'a\0é', '\ud800', Uint8Array.of(0, 255), 'expired', 'of-another']
  expect(await inbox.receiveBatch(ids, nothing)).toEqual([
    ...Array(4).fill('duplicate'),
    ...Array(2).fill('handled'),
  ])
  expect(await inbox.once('charge-1', refuse, { fingerprint: 'print' })).toEqual({ cents: 5 })
}

/** What `dead-letters-v1` holds for either store, in the namespace `dead`. */
export const DEAD_LETTERS = [
  { id: 'plain', key: 'k', body: { order: 'o1' } },
  { id: 'bytes', body: Uint8Array.of(0, 255) },
  {
    id: 'tagged',
    key: 'k',
    body: {
      numbers: [Number.NaN, -Infinity, 2n ** 70n],
      bytes: Uint8Array.of(0, 255),
      buffer: Buffer.of(0, 255),
      date: new Date(5),
      map: new Map([[1, new Set(['a'])]]),
      lookalike: { '~': 'set', contents: [] },
    },
  },
]

export async function expectDeadLetters(outbox) {
  const letters = DEAD_LETTERS.map((letter) => ({ ...letter, attempts: 3, lastError: 'refused' }))
  expect(await outbox.list({ state: 'dead' })).toEqual(letters)
  await expect(outbox.retry('plain')).rejects.toThrow('dead letter')
  expect(await outbox.discard('plain')).toBe(true)
  expect(await outbox.stats()).toMatchObject({ pending: 0, dead: 2 })
}

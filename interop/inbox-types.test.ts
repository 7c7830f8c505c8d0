import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { ROOT, typeErrors } from './support/project.js'

const PROGRAM = `
import type { PoolClient, QueryResult } from 'pg'
import { Inbox, type JsonForm, type SeenStore } from '../../dist/index.js'
export { IdBusyError, InboxClosedError, TransactionEndedError } from '../../dist/index.js'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false

// @ts-expect-error
export const withoutStore: Inbox<PoolClient> = await Inbox.open()
// @ts-expect-error
export const withSettings: Inbox<PoolClient> = await Inbox.open({ retentionMs: 1 })
declare const store: SeenStore<PoolClient>
export const withStore: Inbox<PoolClient> = await Inbox.open({ store })
export const either: Inbox = await Inbox.open({ store: Math.random() < 0.5 ? store : undefined })
const inbox: Inbox = await Inbox.open()

const order = await inbox.once('a', async () => ({ at: new Date(), lines: [{ due: new Date() }] }))
true satisfies Same<typeof order, { at: string; lines: { due: string }[] }>
export const nothing: Promise<void> = inbox.once('a', () => {})
declare const reply: QueryResult<{ id: number; at: Date }>
const { rows } = await inbox.once('a', () => reply)
true satisfies Same<typeof rows, { id: number; at: string }[]>

type Nested = Date | Nested[]
export const nested: JsonForm<Nested> = [['a']]
true satisfies Same<JsonForm<[Date, undefined]>, [string, null]>
true satisfies Same<JsonForm<{ at?: Date; extra: any; pay(): void }>, { at?: string; extra: any }>
true satisfies Same<JsonForm<Map<string, number>>, never>
true satisfies Same<JsonForm<unknown>, unknown>
`

test('a result has the type of its JSON form, and a transaction needs a store', async () => {
  // Inside interop/, where the driver's types resolve.
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  writeFileSync(join(folder, 'program.ts'), PROGRAM)
  expect(await typeErrors(folder, { skipLibCheck: true })).toEqual([])
})

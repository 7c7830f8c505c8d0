import { readFileSync, writeFileSync } from 'node:fs'
import { setImmediate } from 'node:timers/promises'
import { MemoryDatastore } from 'datastore-core'
import { describe, expect, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { storeContract } from '../../src/stores/contract.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { FULL, inboxContract, nothing, refuse } from './contract.js'

/** The store that the guide shows, with the members that `change` gives laid over it. */
async function guideStore(change = nothing) {
  const guide = readFileSync(new URL('../../docs/messages/stores.md', import.meta.url), 'utf8')
  const path = `${temporaryFolder()}/store.ts`
  writeFileSync(path, /```ts\n(.*?)```/s.exec(guide)[1])
  const { Database, mapStore } = await import(path)
  const databases = { app: new Database() }
  const open = (namespace, context) => {
    databases[namespace] ??= new Database()
    const store = mapStore(databases[namespace]).open(context)
    return { ...store, ...change(store) }
  }
  return {
    store: (namespace) => ({ open: (context) => open(namespace, context) }),
    writeRow: (transaction, row) => transaction.insert(row),
    readRows: () => databases.app.rows,
  }
}

const TRAITS = { hasTransactions: true, keepsResults: true, forgets: true }
const synchronous = () => ({ isSynchronous: true })
const changeClaims = (change) => (store) => ({
  claim(ids, options) {
    const claim = store.claim(ids, options)
    return { ...claim, ...change(claim) }
  },
})

describe('the store in the guide', () => inboxContract(() => guideStore(), TRAITS))

describe('a store whose copies wait', () => {
  const waiting = (store) => ({
    async claim(ids, options) {
      for (; ; await setImmediate()) {
        const claim = store.claim(ids, options)
        if (!claim.verdicts.includes('busy')) return claim
        claim.release()
      }
    },
  })
  inboxContract(() => guideStore(waiting), { ...TRAITS, waitsForCopies: true })
})

describe('a synchronous store', () => {
  inboxContract(() => guideStore(synchronous), { ...TRAITS, isSynchronous: true })

  test('has committed or rolled back before any other code runs', async () => {
    const backend = await guideStore(synchronous)
    const inbox = await Inbox.open({ store: backend.store('app') })
    const calls = [
      inbox.receive('a', () => JSON.parse('{')).catch(nothing),
      inbox.receive('a', ({ transaction }) => transaction.insert('a')),
      inbox.receiveBatch(['b'], (_, __, { transaction }) => transaction.insert('b')),
    ]
    expect(backend.readRows()).toEqual(['a', 'b'])
    await Promise.all(calls)
  })

  test('runs no call until it is unlocked, and is given the call’s signal', async () => {
    const unlocked = Promise.withResolvers()
    const whenUnlocked = vi.fn((work) => unlocked.promise.then(work))
    const backend = await guideStore(() => ({ ...synchronous(), whenUnlocked }))
    const inbox = await Inbox.open({ store: backend.store('app') })
    const stop = new AbortController()
    const insert = ({ transaction }) => transaction.insert('a')
    const calls = [inbox.receive('a', insert), inbox.once('b', insert, { signal: stop.signal })]
    stop.abort('stopping')
    expect([backend.readRows(), whenUnlocked.mock.lastCall[1].reason]).toEqual([[], 'stopping'])
    unlocked.resolve()
    expect(await Promise.all(calls.map((call) => call.catch(String)))).toEqual([
      'handled',
      'stopping',
    ])
    expect(backend.readRows()).toEqual(['a'])
  })

  test('refuses a handler that is not, and keeps nothing of it', async () => {
    const backend = await guideStore(synchronous)
    const inbox = await Inbox.open({ store: backend.store('app') })
    const started = vi.fn()
    await expect(inbox.receive('a', async () => started())).rejects.toThrow('must be synchronous')
    expect(started).not.toHaveBeenCalled()
    const promising = ({ transaction }) => transaction.insert('a') ?? refuse()
    await expect(inbox.receive('a', promising)).rejects.toThrow('must be synchronous')
    expect(backend.readRows()).toEqual([])
    expect(await inbox.receive('a', nothing)).toBe('handled')
  })
})

test('an awaited result is kept, and one that is not JSON undoes the transaction', async () => {
  const backend = await guideStore()
  const inbox = await Inbox.open({ store: backend.store('app') })
  const returning =
    (value) =>
    async ({ transaction }) =>
      transaction.insert(`${value}`) ?? value
  await expect(inbox.once('a', returning(1n))).rejects.toThrow('BigInt')
  await inbox.once('a', returning(2))
  expect(await inbox.once('a', refuse)).toBe(2)
  expect(backend.readRows()).toEqual(['2'])
})

test.each([
  ['commits on release', changeClaims((claim) => ({ release: claim.commit }))],
  ['drops results', changeClaims(() => ({ results: undefined }))],
  ['drops writes', changeClaims(() => ({ transaction: { insert: nothing } }))],
  ['ignores order', (store) => ({ claim: (ids) => store.claim(ids, { ordered: false }) })],
  ['reads ids as text', (store) => ({ claim: (ids, how) => store.claim(ids.map(String), how) })],
  ['drops new settings', () => ({ reconfigure: nothing })],
])('the contract fails a store that %s', async (_, fault) => {
  const backend = () => guideStore(fault)
  const failures = []
  for (const { run } of storeContract(backend, TRAITS))
    await run().catch((error) => failures.push(error))
  expect(failures.join()).toContain('Expected')
})

test('a store works with an Inbox from another copy of the package', async () => {
  vi.resetModules()
  const other = await import('../../packages/core/src/stores/contract/index.js')
  expect(other.storeContract).not.toBe(storeContract)
  const setUp = () => {
    const datastore = new MemoryDatastore()
    return { store: (namespace) => datastoreStore(datastore, { namespace }) }
  }
  for (const { run } of other.storeContract(setUp, FULL)) await run()
})

import { MemoryDatastore } from 'datastore-core'
import { describe, expect, test, vi } from 'vitest'
import { MemoryStore } from '../../packages/core/src/inbox/memory-store.js'
import { Inbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openLevelDatastore } from '../../src/stores/level/index.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { FULL, heldHandler, inboxContract, nothing, refuse } from './contract.js'

const onDatastore = (datastore) => ({
  store: (namespace) => datastoreStore(datastore, { namespace }),
  tearDown: () => datastore.close?.(),
})

describe('in memory', () => {
  const open = (context) => new MemoryStore({ ...context.defaults, ...context.given }, context)
  inboxContract(() => ({ store: () => ({ open }) }), { ...FULL, isDurable: false })

  test('the caller may reuse the buffer of an id', async () => {
    const inbox = await Inbox.open()
    const buffer = Buffer.from('m1')
    await inbox.receive(buffer, () => buffer.write('m2'))
    await inbox.receiveBatch([buffer], () => buffer.write('m3'))
    const ids = ['m1', 'm2', 'm3'].map((id) => Buffer.from(id))
    expect(await inbox.receiveBatch(ids, nothing)).toEqual(['duplicate', 'duplicate', 'handled'])
  })

  test('a bad id, handler or setting is refused, and changes nothing', async () => {
    const inbox = await Inbox.open()
    await expect(inbox.receive('', nothing)).rejects.toThrow(RangeError)
    await expect(inbox.receive(7, nothing)).rejects.toThrow(TypeError)
    await expect(inbox.receive('m1')).rejects.toThrow('handler must be a function')
    await expect(inbox.receiveBatch('m1', nothing)).rejects.toThrow('ids must be an array')
    await expect(inbox.receiveBatch(['m1', 'x'.repeat(1025)], nothing)).rejects.toThrow(RangeError)
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    await expect(inbox.reconfigure({ mode: 'bloom' })).rejects.toThrow('Changing mode')
    await expect(inbox.reconfigure({ retention: 1 })).rejects.toThrow('Unknown setting: retention')
    expect(await inbox.receive('m1', refuse)).toBe('duplicate')
  })

  test('failures are counted, thrown at once or later', async () => {
    const inbox = await Inbox.open()
    await expect(inbox.receive('m1', refuse)).rejects.toThrow('refused')
    await expect(inbox.receive('m1', () => JSON.parse('{'))).rejects.toThrow(SyntaxError)
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    expect(inbox.stats()).toMatchObject({ handled: 1, failed: 2, inFlight: 0 })
  })

  test('a batch has one handler call, with the new ids and their places', async () => {
    const inbox = await Inbox.open()
    await inbox.receive('old', nothing)
    await inbox.markSent('mine')
    const handler = vi.fn()
    const bytes = Buffer.from('a')
    const outcomes = await inbox.receiveBatch(
      ['a', 'old', 'mine', bytes, Buffer.from('a')],
      handler,
    )
    expect(outcomes).toEqual(['handled', 'duplicate', 'duplicate', 'handled', 'duplicate'])
    expect(await inbox.receiveBatch(['a'], handler)).toEqual(['duplicate'])
    expect(handler).toHaveBeenCalledExactlyOnceWith(['a', bytes], [0, 3], expect.anything())
    expect(handler.mock.lastCall[2].signal.aborted).toBe(false)
  })

  test.each([false, true])('an echo is a duplicate at once (durable: %s)', async (durable) => {
    const inbox = await Inbox.open({ store: datastoreStore(new MemoryDatastore()) })
    const marked = inbox.markSent('mine', { durable })
    expect(await inbox.receive('mine', refuse)).toBe('duplicate')
    await marked
    expect(inbox.stats().totalTracked).toBe(1)
  })

  test('close waits for work in flight, and refuses more', async () => {
    const inbox = await Inbox.open()
    const held = heldHandler()
    const outcome = inbox.receive('m1', held.handler)
    await held.started
    const closed = inbox.close().then(() => inbox.stats())
    await expect(inbox.receive('m2', nothing)).rejects.toMatchObject({ name: 'InboxClosedError' })
    await expect(inbox.markSent('m2')).rejects.toMatchObject({ name: 'InboxClosedError' })
    held.finish()
    expect(await closed).toMatchObject({ handled: 1, inFlight: 0 })
    expect(await outcome).toBe('handled')
  })

  test('cap 100 and 101 live ids: the early eviction is counted', async () => {
    const inbox = await Inbox.open({ maxTrackedMessages: 100 })
    for (let id = 0; id <= 100; id++) await inbox.receive(`${id}`, nothing)
    expect(inbox.stats().evictedLive).toBe(1)
  })

  test('a refused message evicts nothing', async () => {
    const inbox = await Inbox.open({ maxTrackedMessages: 1 })
    await inbox.receive('kept', nothing)
    await inbox.receive('junk', refuse).catch(nothing)
    expect(await inbox.receive('kept', refuse)).toBe('duplicate')
  })

  test('Bloom mode lets a failed message be retried, and never calls a hit proof', async () => {
    const inbox = await Inbox.open({ mode: 'bloom' })
    await expect(inbox.receive('m1', refuse)).rejects.toThrow('refused')
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    await expect(inbox.reconfigure({ maxTrackedMessages: 5 })).rejects.toThrow('forget every id')
    await inbox.reconfigure({ retentionMs: 7_200_000 })
    expect(await inbox.receiveBatch(['m1', 'm1'], refuse)).toEqual(Array(2).fill('maybe-duplicate'))
  })

  test('a wrong option is named', async () => {
    await expect(Inbox.open({ ttl: 1 })).rejects.toThrow('Unknown setting: ttl')
    await expect(Inbox.open({ store: new MemoryDatastore() })).rejects.toThrow('store must')
    await expect(Inbox.open({ maxMemoryBytes: 0 })).rejects.toThrow('maxMemoryBytes must')
    await expect(Inbox.open({ defaults: { ttl: 1 } })).rejects.toThrow('Unknown setting: ttl')
    await expect(Inbox.open({ mode: 'bloom', maxTrackedMessages: null })).rejects.toThrow('null')
    const store = datastoreStore(new MemoryDatastore())
    await expect(Inbox.open({ mode: 'bloom', store })).rejects.toThrow('filter keeps no ids')
    expect(() => datastoreStore('./seen')).toThrow('datastore must')
    expect(() => datastoreStore(new MemoryDatastore(), { namespace: '' })).toThrow('namespace')
    expect(() => datastoreStore(new MemoryDatastore(), { prefix: 'a' })).toThrow('prefix')
  })
})

describe('on a datastore in memory', () => {
  inboxContract(() => onDatastore(new MemoryDatastore()), FULL)
})

describe('on LevelDB', () => {
  inboxContract(async () => onDatastore(await openLevelDatastore(temporaryFolder())), FULL)
})

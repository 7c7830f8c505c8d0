import { MemoryDatastore } from 'datastore-core'
import { describe, expect, onTestFinished, test } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openLevelDatastore } from '../../src/stores/level/index.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { inboxContract, nothing, refuse } from './contract.js'

function onVirtualTime(store) {
  let nowMs = 0
  return { store, now: () => nowMs, elapse: (ms) => (nowMs += ms) }
}

const onDatastore = (datastore) =>
  onVirtualTime((namespace) => datastoreStore(datastore, { namespace }))

describe('in memory', () => {
  inboxContract(() => onVirtualTime(nothing), { isDurable: false })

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
    expect(() => datastoreStore('./seen')).toThrow('datastore must')
    expect(() => datastoreStore(new MemoryDatastore(), { namespace: '' })).toThrow('namespace')
    expect(() => datastoreStore(new MemoryDatastore(), { prefix: 'a' })).toThrow('prefix')
  })
})

describe('on a datastore in memory', () => {
  inboxContract(() => onDatastore(new MemoryDatastore()), { isDurable: true })
})

describe('on LevelDB', () => {
  async function onLevel() {
    const datastore = await openLevelDatastore(temporaryFolder())
    onTestFinished(() => datastore.close())
    return onDatastore(datastore)
  }
  inboxContract(onLevel, { isDurable: true })
})

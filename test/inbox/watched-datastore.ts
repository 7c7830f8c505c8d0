import { MemoryDatastore } from 'datastore-core'
import { Key } from 'interface-datastore'
import { Inbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'

export const PREFIX = '/softstate/inbox/default/'

/** Counts its writes, fails those that `shouldFail` picks, and lists keys in no useful order. */
export class WatchedDatastore extends MemoryDatastore {
  puts = []
  shouldFail = () => false

  static from(records) {
    const datastore = new WatchedDatastore()
    for (const [key, hex] of Object.entries(records)) {
      datastore.put(new Key(key), Buffer.from(hex, 'hex'))
    }
    return datastore
  }

  put(key, value) {
    if (this.shouldFail()) throw new Error('out of order')
    this.puts.push(value.length)
    return super.put(key, value)
  }

  delete(key) {
    if (this.shouldFail()) throw new Error('out of order')
    return super.delete(key)
  }

  *_allKeys() {
    yield* [...super._allKeys()].reverse()
  }

  /** Each value as hex, by key. */
  get records() {
    const pairs = [...this._all()].map(({ key, value }) => [
      `${key}`,
      Buffer.from(value).toString('hex'),
    ])
    return Object.fromEntries(pairs)
  }

  /** Of the segments. */
  get storedBytes() {
    const segments = [...this._all()].filter(({ key }) => key.baseNamespace() !== 'head')
    return segments.reduce((sum, { value }) => sum + value.length, 0)
  }

  openInbox(options = {}) {
    return Inbox.open({ ...options, store: datastoreStore(this) })
  }
}

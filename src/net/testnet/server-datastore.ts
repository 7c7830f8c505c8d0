import { setImmediate as nextTurn } from 'node:timers/promises'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key, type Pair, type Query } from 'interface-datastore'

const PROVIDER_FOLDER = /^\/dht\/provider\/[^/]+/
/** kad-dht works through all the records that have arrived, and only its store can make it pause. */
const PUTS_PER_TURN = 20

/**
 * Memory for a DHT server. `MemoryDatastore` answers each GET_PROVIDERS by walking every record
 * that it holds, so this one also lists provider records by their CID.
 */
export class ServerDatastore extends MemoryDatastore {
  readonly #keysByFolder = new Map<string, string[]>()
  #puts = 0

  override async put(key: Key, value: Uint8Array): Promise<Key> {
    const name = key.toString()
    this.#changeFolderOf(name, (names) => (names.includes(name) ? names : names.concat(name)))
    // A copy, since a few bytes cut from Node's buffer pool would keep its whole slab alive.
    await super.put(key, Uint8Array.from(value))
    if (++this.#puts % PUTS_PER_TURN === 0) await nextTurn()
    return key
  }

  override delete(key: Key): void | Promise<void> {
    const name = key.toString()
    this.#changeFolderOf(name, (names) => names.filter((other) => other !== name))
    return super.delete(key)
  }

  override _all(query: Query): Generator<Pair> | AsyncGenerator<Pair> {
    const folder = query.prefix?.match(PROVIDER_FOLDER)?.[0]
    return folder === undefined ? super._all(query) : this.#recordsIn(folder)
  }

  async *#recordsIn(folder: string): AsyncGenerator<Pair> {
    for (const name of this.#keysByFolder.get(folder) ?? []) {
      const key = new Key(name, false)
      yield { key, value: await this.get(key) }
    }
  }

  #changeFolderOf(name: string, change: (names: string[]) => string[]): void {
    const folder = name.match(PROVIDER_FOLDER)?.[0]
    if (folder === undefined) return
    const names = change(this.#keysByFolder.get(folder) ?? [])
    if (names.length > 0) this.#keysByFolder.set(folder, names)
    else this.#keysByFolder.delete(folder)
  }
}

import type { PeerId } from '@libp2p/interface'
import type { Datastore } from 'interface-datastore'
import { Key } from 'interface-datastore/key'
import { HashKeys, hashNamed } from '../../provider/hash-keys.js'
import type { ProvidedKeys } from './provided-keys.js'

const KEYS_PER_STEP = 1_000

/**
 * Takes over the CIDs that the stock DHT was providing. It keeps them among other peers' records,
 * as `<prefix>/provider/<base32 multihash>/<peer id>`, and would go on announcing them one by one.
 */
export class Migration {
  readonly #datastore: Datastore
  readonly #keys: ProvidedKeys
  readonly #records: HashKeys
  readonly #ownSuffix: string
  /** A listing may still show a record after its cancel, even one that starts later. */
  readonly #cancelled = new Set<string>()
  #done = false

  constructor(datastore: Datastore, keys: ProvidedKeys, stock: { prefix: string; peerId: PeerId }) {
    this.#datastore = datastore
    this.#keys = keys
    this.#records = new HashKeys(`${stock.prefix}/provider`)
    this.#ownSuffix = `/${stock.peerId}`
  }

  /** Safe to interrupt: a record is deleted only after its copy was written. */
  async run(signal: AbortSignal): Promise<void> {
    if (this.#done) return
    const step: Key[] = []
    const { prefix } = this.#records
    for await (const key of this.#datastore.queryKeys({ prefix }, { signal })) {
      if (!key.toString().endsWith(this.#ownSuffix)) continue
      if (step.push(key) === KEYS_PER_STEP) await this.#move(step.splice(0))
    }
    await this.#move(step)
    this.#done = true
  }

  async cancel(hash: Uint8Array): Promise<void> {
    if (this.#done) return
    const key = this.#records.keyOf(hash).child(new Key(this.#ownSuffix))
    this.#cancelled.add(key.toString())
    await this.#datastore.delete(key)
  }

  async #move(records: Key[]): Promise<void> {
    const batch = this.#datastore.batch()
    const copies = records.flatMap((key) => {
      const name = key.toString()
      const hash = hashNamed(name.slice(this.#records.prefix.length, -this.#ownSuffix.length))
      if (hash === undefined || this.#cancelled.has(name)) return []
      batch.delete(key)
      return this.#keys.provide(hash)
    })
    await Promise.all(copies)
    await batch.commit()
  }
}

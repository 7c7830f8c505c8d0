import { GroupedWrites } from '@softstate/core/internal'
import { Key } from 'interface-datastore'
import { isNewer, type SignedRecord, verifyRecord } from '../../net/names/record.js'
import { isNumber, isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { Quota, RECORD_LIFETIME_MS, type StoreInit } from './limits.js'

const NAMES = '/hub/names/'

interface Held {
  /** Whose quota it counts against: where the name first came from. */
  host: string
  receivedAtMs: number
  record: SignedRecord
}

const STORED = new VersionedJson({
  version: 1,
  parse: shaped({ host: isText, receivedAtMs: isNumber, record: isText }),
})

/** The newest valid IPNS record of each name, by its routing key. */
export class NameRecords {
  readonly #init: StoreInit
  readonly #held = new Map<string, Held>()
  readonly quota: Quota
  readonly #turns = new GroupedWrites(async () => {})

  static async open(init: StoreInit): Promise<NameRecords> {
    const names = new NameRecords(init)
    for await (const { key, value } of init.datastore.query({ prefix: NAMES })) {
      const stored = STORED.decode(value, `The hub's entry ${key}`)
      const record = await verifyRecord(
        Buffer.from(key.baseNamespace(), 'base64url'),
        Buffer.from(stored.record, 'base64'),
      ).catch(() => undefined)
      if (record === undefined) await init.datastore.delete(key)
      else names.#hold(`${key}`, { ...stored, record })
    }
    return names
  }

  private constructor(init: StoreInit) {
    this.#init = init
    this.quota = new Quota('names', init)
  }

  get size(): number {
    return this.#held.size
  }

  get(routingKey: Uint8Array): SignedRecord | undefined {
    const held = this.#held.get(keyOf(routingKey))
    return held !== undefined && this.#isLive(held) ? held.record : undefined
  }

  /** Whether it was stored. It is not if it is invalid, older than the one held, or past a limit. */
  async put(routingKey: Uint8Array, bytes: Uint8Array, from: string): Promise<boolean> {
    // A copy, or it would keep the whole message alive.
    const record = await verifyRecord(routingKey, Uint8Array.from(bytes)).catch(() => undefined)
    if (record === undefined) return false
    return this.#turns.inTurn(async () => {
      const key = keyOf(routingKey)
      const [earlier, present] = [this.#held.get(key), this.get(routingKey)]
      if (present !== undefined && isNewer(present, record)) return false
      if (earlier === undefined && !this.quota.admits(from)) return false
      const held = { host: earlier?.host ?? from, receivedAtMs: this.#init.now(), record }
      const stored = { ...held, record: Buffer.from(bytes).toString('base64') }
      await STORED.put(this.#init.datastore, new Key(key), stored)
      this.#hold(key, held)
      return true
    })
  }

  dropExpired(): Promise<void> {
    return this.#turns.inTurn(async () => {
      for (const [key, held] of this.#held) {
        if (this.#isLive(held)) continue
        await this.#init.datastore.delete(new Key(key))
        this.#held.delete(key)
        this.quota.count(held.host, -1)
      }
    })
  }

  settled(): Promise<void> {
    return this.#turns.settled()
  }

  #hold(key: string, held: Held): void {
    if (!this.#held.has(key)) this.quota.count(held.host, 1)
    this.#held.set(key, held)
  }

  #isLive({ receivedAtMs, record }: Held): boolean {
    return this.#init.now() < Math.min(record.expiresAtMs, receivedAtMs + RECORD_LIFETIME_MS)
  }
}

function keyOf(routingKey: Uint8Array): string {
  return NAMES + Buffer.from(routingKey).toString('base64url')
}

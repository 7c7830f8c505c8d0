import { isNetworkAddress } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { GroupedWrites } from '@softstate/core/internal'
import { type Batch, Key } from 'interface-datastore'
import {
  areAddresses,
  farthestReachingFirst,
  parseAddresses,
  withoutPeerId,
} from '../../net/addresses.js'
import { recent } from '../../runtime/recent.js'
import { isNumber, isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { Quota, RECORD_LIFETIME_MS, type StoreInit } from './limits.js'

const PROVIDERS = '/hub/providers/'
const RECORDS = '/hub/records/'
const MOST_ADDRESSES = 32
const MOST_ADDRESSES_READ = 128
const MAX_ADDRESS_BYTES = 256
/** Past this, a sender waits for the disk. */
const MOST_UNWRITTEN = 1_000
const MOST_REFUSED_IDS = 1_000

/** A peer that has records. Its addresses are kept once, until the last of those is gone. */
interface Provider {
  /** Whose quota it counts against: where it first came from. */
  host: string
  addresses: string[]
  records: number
}

const PROVIDER = new VersionedJson<Provider>({
  version: 1,
  parse: shaped({ host: isText, addresses: areAddresses, records: isNumber }),
})

interface Offer {
  hash: Uint8Array
  id: string
  host: string
  addresses: Uint8Array[]
}

/** Who provides what, on disk. Only the providers are in memory. */
export class ProviderRecords {
  /** New records and renewals, in this run. */
  accepted = 0
  readonly quotas: Record<'records' | 'providers', Quota>
  readonly #init: StoreInit
  readonly #providers = new Map<string, Provider>()
  readonly #writes = new GroupedWrites<Offer>((offers) => this.#write(offers))
  readonly #refusedIds = recent<string, true>(MOST_REFUSED_IDS)
  #unwritten = 0

  static async open(init: StoreInit): Promise<ProviderRecords> {
    const records = new ProviderRecords(init)
    for await (const { key, value } of init.datastore.query({ prefix: PROVIDERS })) {
      const provider = PROVIDER.decode(value, `The hub's entry ${key}`)
      records.#providers.set(key.baseNamespace(), provider)
      records.quotas.providers.count(provider.host, 1)
      records.quotas.records.count(provider.host, provider.records)
    }
    return records
  }

  private constructor(init: StoreInit) {
    this.#init = init
    this.quotas = { records: new Quota('records', init), providers: new Quota('providers', init) }
  }

  get counts(): { records: number; providers: number } {
    return { records: this.quotas.records.total, providers: this.quotas.providers.total }
  }

  get isBehind(): boolean {
    return this.#unwritten >= MOST_UNWRITTEN
  }

  /** Resolves once the record is written or refused. A renewal is never refused. */
  add(offer: Offer): Promise<void> {
    this.#unwritten++
    return this.#writes.add(offer).finally(() => this.#unwritten--)
  }

  /** The ids of those with a live record, the latest first. It sees every earlier `add`. */
  async providersOf(hash: Uint8Array): Promise<string[]> {
    await this.settled()
    const live: Array<{ id: string; atMs: number }> = []
    for await (const { key, value } of this.#init.datastore.query({ prefix: folderOf(hash) })) {
      if (this.#isLive(value)) live.push({ id: key.baseNamespace(), atMs: timeOf(value) })
    }
    return live.sort((a, b) => b.atMs - a.atMs).map(({ id }) => id)
  }

  /** Whether a record of this peer was refused since the last call. */
  takeRefusal(id: string): boolean {
    return this.#refusedIds.delete(id)
  }

  /** Empty for a peer that has no records. */
  addressesOf(id: string): Multiaddr[] {
    return this.#providers.get(id)?.addresses.map((address) => multiaddr(address)) ?? []
  }

  /** Kubo does not announce again when its addresses change. */
  async moved(id: string, told: Uint8Array[]): Promise<void> {
    if (!this.#providers.has(id)) return
    await this.#writes.inTurn(async () => {
      const [provider, addresses] = [this.#providers.get(id), usable(told)]
      if (provider === undefined || addresses.length === 0) return
      provider.addresses = addresses
      await this.#commit(this.#init.datastore.batch(), [id])
    })
  }

  async dropExpired(signal: AbortSignal): Promise<void> {
    const expired: Key[] = []
    for await (const { key, value } of this.#init.datastore.query({ prefix: RECORDS })) {
      if (signal.aborted) return
      if (!this.#isLive(value)) expired.push(key)
      if (expired.length === MOST_UNWRITTEN) await this.#drop(expired.splice(0))
    }
    if (expired.length > 0) await this.#drop(expired)
  }

  settled(): Promise<void> {
    return this.#writes.settled()
  }

  async #write(offers: readonly Offer[]): Promise<void> {
    const { datastore, now } = this.#init
    const distinct = [...new Map(offers.map((offer) => [folderOf(offer.hash) + offer.id, offer]))]
    const keys = distinct.map(([name]) => new Key(name, false))
    const isRenewal = await Promise.all(keys.map((key) => datastore.has(key)))
    const latest = new Map(offers.map(({ id, addresses }) => [id, addresses]))
    const addressesById = new Map([...latest].map(([id, told]) => [id, usable(told)]))
    const time = Buffer.from(`${now()}`)
    const batch = datastore.batch()
    const changed = new Set<string>()
    for (const [at, [, { id, host }]] of distinct.entries()) {
      const addresses = addressesById.get(id) as string[]
      if (addresses.length === 0) continue
      const provider = isRenewal[at] ? this.#providers.get(id) : this.#admit(id, host)
      if (provider === undefined) {
        this.#refusedIds.set(id, true)
        continue
      }
      provider.addresses = addresses
      batch.put(keys[at], time)
      changed.add(id)
      this.accepted++
    }
    if (changed.size > 0) await this.#commit(batch, changed)
  }

  /** Counts one more record, if there is room. */
  #admit(id: string, from: string): Provider | undefined {
    const known = this.#providers.get(id)
    const provider = known ?? { host: from, addresses: [], records: 0 }
    if (!this.quotas.records.admits(provider.host)) return undefined
    if (known === undefined) {
      if (!this.quotas.providers.admits(from)) return undefined
      this.quotas.providers.count(from, 1)
      this.#providers.set(id, provider)
    }
    this.quotas.records.count(provider.host, 1)
    provider.records++
    return provider
  }

  #drop(keys: readonly Key[]): Promise<void> {
    const { datastore } = this.#init
    return this.#writes.inTurn(async () => {
      // One may have been renewed since the walk read it.
      const times = await Promise.all(keys.map((key) => datastore.get(key)))
      const expired = keys.filter((_, at) => !this.#isLive(times[at]))
      const batch = datastore.batch()
      for (const key of expired) {
        batch.delete(key)
        const provider = this.#providers.get(key.baseNamespace())
        if (provider === undefined) continue
        this.quotas.records.count(provider.host, -1)
        if (--provider.records > 0) continue
        this.quotas.providers.count(provider.host, -1)
        this.#providers.delete(key.baseNamespace())
      }
      await this.#commit(batch, new Set(expired.map((key) => key.baseNamespace())))
    })
  }

  /** Records and their providers' counts go in one batch, so that no kill sets them apart. */
  async #commit(batch: Batch, ids: Iterable<string>): Promise<void> {
    for (const id of ids) {
      const [key, provider] = [new Key(PROVIDERS + id), this.#providers.get(id)]
      if (provider === undefined) batch.delete(key)
      else batch.put(key, PROVIDER.encode(provider))
    }
    await batch.commit()
  }

  #isLive(value: Uint8Array): boolean {
    return this.#init.now() - timeOf(value) < RECORD_LIFETIME_MS
  }
}

function folderOf(hash: Uint8Array): string {
  return `${RECORDS}${Buffer.from(hash).toString('base64url')}/`
}

function timeOf(value: Uint8Array): number {
  return Number(Buffer.from(value).toString())
}

function usable(told: Uint8Array[]): string[] {
  const read = told
    .slice(0, MOST_ADDRESSES_READ)
    .filter(({ length }) => length > 0 && length <= MAX_ADDRESS_BYTES)
  const addresses = parseAddresses(read).map(withoutPeerId).filter(isNetworkAddress)
  return farthestReachingFirst(addresses).slice(0, MOST_ADDRESSES).map(String)
}

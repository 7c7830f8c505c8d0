import { getNetConfig } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Datastore } from 'interface-datastore'

/** What Kademlia servers do, and what their clients' republishing counts on. */
export const RECORD_LIFETIME_MS = 48 * 3_600_000

/** What strangers may store. A peer id costs nothing, so each has a limit for one IP address too. */
export const STORAGE_LIMITS = {
  /** Provider records. Default: 4,000,000, and 1,000,000 for a host. */
  records: 4_000_000,
  recordsPerHost: 1_000_000,
  /** Peers that have provider records. Default: 4,096, and 128 for a host. */
  providers: 4_096,
  providersPerHost: 128,
  /** Names, with one record each. Default: 4,096, and 128 for a host. */
  names: 4_096,
  namesPerHost: 128,
}

export type StorageLimits = typeof STORAGE_LIMITS

export type OnRefused = (limit: keyof StorageLimits, host: string) => void

export type StoredKind = 'records' | 'providers' | 'names'

export interface StoreInit {
  datastore: Datastore
  limits: StorageLimits
  onRefused: OnRefused
  now(): number
}

/** Counts one kind of thing, in all and for each host. */
export class Quota {
  total = 0
  readonly byHost = new Map<string, number>()
  readonly #kind: StoredKind
  readonly #init: StoreInit

  constructor(kind: StoredKind, init: StoreInit) {
    this.#kind = kind
    this.#init = init
  }

  /** Whether there is room for one more. It reports a refusal. */
  admits(host: string): boolean {
    const { limits, onRefused } = this.#init
    const perHost = `${this.#kind}PerHost` as const
    const isHostFull = (this.byHost.get(host) ?? 0) >= limits[perHost]
    if (!isHostFull && this.total < limits[this.#kind]) return true
    onRefused(isHostFull ? perHost : this.#kind, host)
    return false
  }

  count(host: string, change: number): void {
    const held = (this.byHost.get(host) ?? 0) + change
    if (held === 0) this.byHost.delete(host)
    else this.byHost.set(host, held)
    this.total += change
  }
}

/** An IPv6 host has a whole /64 to choose from. */
export function quotaHostOf(address: Multiaddr): string {
  const { type, host } = getNetConfig(address)
  if (type !== 'ip6') return host
  const prefix = Buffer.from(address.bytes.subarray(1, 9)).toString('hex')
  return `${prefix.replace(/.{4}/g, '$&:')}:/64`
}

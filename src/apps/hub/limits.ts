import { getNetConfig } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'

/** What Kademlia servers do, and what their clients' republishing counts on. */
export const RECORD_LIFETIME_MS = 48 * 3_600_000

/** What strangers may store. A peer id costs nothing, so each has a limit for one IP address too. */
export interface StorageLimits {
  /** Provider records. Default: 4,000,000. */
  records: number
  /** Default: 1,000,000. */
  recordsPerHost: number
  /** Peers that have provider records. Default: 4,096. */
  providers: number
  /** Default: 128. */
  providersPerHost: number
  /** Names, with one record each. Default: 4,096. */
  names: number
  /** Default: 128. */
  namesPerHost: number
}

export const STORAGE_LIMITS: StorageLimits = {
  records: 4_000_000,
  recordsPerHost: 1_000_000,
  providers: 4_096,
  providersPerHost: 128,
  names: 4_096,
  namesPerHost: 128,
}

export type OnRefused = (limit: keyof StorageLimits, host: string) => void

/** Counts one kind of thing, in all and for each host. */
export class Quota {
  total = 0
  readonly byHost = new Map<string, number>()
  readonly #kind: 'records' | 'providers' | 'names'
  readonly #limits: StorageLimits
  readonly #onRefused: OnRefused

  constructor(
    kind: 'records' | 'providers' | 'names',
    { limits, onRefused }: { limits: StorageLimits; onRefused: OnRefused },
  ) {
    this.#kind = kind
    this.#limits = limits
    this.#onRefused = onRefused
  }

  /** Whether there is room for one more. It reports a refusal. */
  admits(host: string): boolean {
    const perHost = `${this.#kind}PerHost` as const
    const isHostFull = (this.byHost.get(host) ?? 0) >= this.#limits[perHost]
    if (!isHostFull && this.total < this.#limits[this.#kind]) return true
    this.#onRefused(isHostFull ? perHost : this.#kind, host)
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

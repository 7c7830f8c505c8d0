import { getNetConfig, isLoopback, isPrivate } from '@libp2p/utils'
import { CODE_P2P, type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { IP, TCP } from '@multiformats/multiaddr-matcher'

/** How far an address is good, the farthest first. */
export const SCOPES = ['internet', 'lan', 'loopback'] as const
export type Scope = (typeof SCOPES)[number]

export function scopeOf(address: Multiaddr): Scope {
  if (isLoopback(address) || hostOf(address) === 'localhost') return 'loopback'
  return isPrivate(address) ? 'lan' : 'internet'
}

export function widest(scopes: readonly Scope[]): Scope | undefined {
  return SCOPES.find((scope) => scopes.includes(scope))
}

/** An IP address and a TCP port, with at most a peer id after them. */
export function isPlainTcp(address: Multiaddr): boolean {
  return TCP.exactMatch(address) && IP.matches(address)
}

export const hostOf = (address: Multiaddr): string => getNetConfig(address).host
export const portOf = (address: Multiaddr): number => getNetConfig(address).port as number
export const familyOf = (address: Multiaddr): string => getNetConfig(address).type

export function withPort(address: Multiaddr, port: number): Multiaddr {
  return multiaddr(`/${familyOf(address)}/${hostOf(address)}/tcp/${port}`)
}

/** A direct address that ends in this peer id, whichever it ended in before. */
export function ofPeer(address: Multiaddr, peer: { toString(): string }): Multiaddr {
  return address.decapsulateCode(CODE_P2P).encapsulate(`/p2p/${peer}`)
}

/** Those that occur at least `limit` times. */
export function hostsAtLimit(hosts: readonly string[], limit: number): string[] {
  const counts = new Map<string, number>()
  for (const host of hosts) counts.set(host, (counts.get(host) ?? 0) + 1)
  return [...counts].filter(([, count]) => count >= limit).map(([host]) => host)
}

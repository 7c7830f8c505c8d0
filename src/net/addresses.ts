import type { PeerId } from '@libp2p/interface'
import { peerIdFromString } from '@libp2p/peer-id'
import { getNetConfig, isLoopback, isPrivate } from '@libp2p/utils'
import { CODE_P2P, type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { Circuit, IP, TCP } from '@multiformats/multiaddr-matcher'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { isSecret, SECRET_SEPARATOR } from '../runtime/secret.js'
import { isTexts, parsesAs } from '../runtime/versioned-json.js'

const PEER_SHAPE = /^((ip[46]|dns[46]?) tcp|dnsaddr) p2p$/
const HOLDER_SHAPE = /^((ip[46]|dns[46]?) tcp|dnsaddr) p2p( p2p-circuit p2p)?$/
const LISTEN_SHAPE = /^ip[46] tcp$/
const ANNOUNCE_SHAPE = /^(ip[46]|dns[46]?) tcp$/
const PEER_EXAMPLE = '/ip4/127.0.0.1/tcp/4001/p2p/<peer id>'

/** @throws {InvalidOptionsError} Unless the names of its parts match `shape`. */
function parseShaped(text: string, shape: RegExp, purpose: string, example: string): Multiaddr {
  try {
    const address = multiaddr(text.trim())
    const components = address.getComponents()
    for (const { name, value } of components) if (name === 'p2p') peerIdFromString(value as string)
    if (shape.test(components.map(({ name }) => name).join(' '))) return address
  } catch {
    // The example says more than the parser's message would.
  }
  throw new InvalidOptionsError(`"${text}" is not ${purpose}. Give one like ${example}`)
}

/** A peer as the user named it: in a closed group, its address is followed by the secret. */
export interface NamedPeer {
  address: Multiaddr
  secret?: string
}

function parseNamedPeer(text: string, shape: RegExp): NamedPeer {
  const [plain, ...rest] = text.split(SECRET_SEPARATOR)
  const address = parseShaped(plain, shape, "a peer's TCP address", PEER_EXAMPLE)
  return rest.length === 0 ? { address } : { address, secret: parseSecret(rest.join(' ')) }
}

export const parsePeerAddress = (text: string): NamedPeer => parseNamedPeer(text, PEER_SHAPE)

/** Of a peer that may be behind NAT, whose address then leads through a relay. */
export const parseHolderAddress = (text: string): NamedPeer => parseNamedPeer(text, HOLDER_SHAPE)

/**
 * Takes a secret, or an address that ends in one.
 *
 * @throws {InvalidOptionsError} Which does not quote it.
 */
export function parseSecret(text: unknown): string {
  const secret = typeof text === 'string' ? text.trim().split(SECRET_SEPARATOR).at(-1) : text
  if (isSecret(secret)) return secret
  throw new InvalidOptionsError(
    `The group's secret is cut short or mistyped. It is the 36 characters after the ${SECRET_SEPARATOR} in the address that the hub or the share printed.`,
  )
}

export const parseListenAddress = (text: string): Multiaddr =>
  parseShaped(text, LISTEN_SHAPE, 'a TCP address to listen on', '/ip4/0.0.0.0/tcp/4001')

export const parseAnnounceAddress = (text: string): Multiaddr =>
  parseShaped(text, ANNOUNCE_SHAPE, 'a TCP address to announce', '/dns4/example.com/tcp/4001')

export function isOnThisMachine(address: Multiaddr): boolean {
  const isNamed = address.getComponents()[0]?.name.startsWith('dns')
  return isNamed ? getNetConfig(address).host === 'localhost' : isLoopback(address)
}

export function farthestReachingFirst(addresses: Multiaddr[]): Multiaddr[] {
  const rank = (address: Multiaddr): number =>
    SCOPES.indexOf(scopeOf(address)) + (Circuit.matches(address) ? 0.5 : 0)
  return [...addresses].sort((a, b) => rank(a) - rank(b))
}

/** Of an address that ends in one. */
export function peerIdOf(address: Multiaddr): string {
  return peerIdFromString(address.getComponents().at(-1)?.value as string).toString()
}

/** A relay's comes before that of the peer behind it. */
export function peerIdsIn(address: Multiaddr): string[] {
  const ids = address.getComponents().filter(({ code }) => code === CODE_P2P)
  return ids.map(({ value }) => `${peerIdFromString(value as string)}`)
}

/** How far an address is good, the farthest first. */
const SCOPES = ['internet', 'lan', 'loopback'] as const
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

/** The address with this peer id at its end, whichever it ended in before. */
export function withPeerId(address: Multiaddr, peer: PeerId): Multiaddr {
  return withoutPeerId(address).encapsulate(`/p2p/${peer}`)
}

/** What a peer sent. An address of a kind that this libp2p does not know costs only itself. */
export function parseAddresses(told: readonly Uint8Array[]): Multiaddr[] {
  return told.flatMap((bytes) => {
    try {
      return multiaddr(`${multiaddr(bytes)}`)
    } catch {
      return []
    }
  })
}

/** For a stored record. It throws at text that is no address. */
export const areAddresses = (value: unknown): value is string[] =>
  isTexts(value) && value.every(parsesAs(multiaddr))

/** Those that occur at least `limit` times. */
export function hostsAtLimit(hosts: readonly string[], limit: number): string[] {
  const counts = new Map<string, number>()
  for (const host of hosts) counts.set(host, (counts.get(host) ?? 0) + 1)
  return [...counts].filter(([, count]) => count >= limit).map(([host]) => host)
}

/** A relay's id, in the middle of an address, stays. */
export function withoutPeerId(address: Multiaddr): Multiaddr {
  const endsInPeerId = address.getComponents().at(-1)?.code === CODE_P2P
  return endsInPeerId ? address.decapsulateCode(CODE_P2P) : address
}

import { peerIdFromString } from '@libp2p/peer-id'
import { getNetConfig, isLoopback } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { SCOPES, scopeOf } from '../nat/addresses.js'

const PEER_SHAPE = /^((ip[46]|dns[46]?) tcp|dnsaddr) p2p$/
const HOLDER_SHAPE = /^((ip[46]|dns[46]?) tcp|dnsaddr) p2p( p2p-circuit p2p)?$/
const LISTEN_SHAPE = /^ip[46] tcp$/
const ANNOUNCE_SHAPE = /^(ip[46]|dns[46]?) tcp$/

function parseShaped(text: string, shape: RegExp): Multiaddr | undefined {
  try {
    const address = multiaddr(text.trim())
    const components = address.getComponents()
    for (const { name, value } of components) if (name === 'p2p') peerIdFromString(value as string)
    return shape.test(components.map(({ name }) => name).join(' ')) ? address : undefined
  } catch {
    return undefined
  }
}

function refuse(text: string, purpose: string, example: string): never {
  throw new InvalidOptionsError(`"${text}" is not ${purpose}. Give one like ${example}`)
}

/** @throws {InvalidOptionsError} Unless it is a TCP address that ends in a peer id. */
export function parsePeerAddress(text: string): Multiaddr {
  return (
    parseShaped(text, PEER_SHAPE) ??
    refuse(text, "a peer's TCP address", '/ip4/127.0.0.1/tcp/4001/p2p/<peer id>')
  )
}

/** The same for a peer that may be behind NAT, whose address then leads through a relay. */
export function parseHolderAddress(text: string): Multiaddr {
  return parseShaped(text, HOLDER_SHAPE) ?? parsePeerAddress(text)
}

export function parseListenAddress(text: string): Multiaddr {
  return (
    parseShaped(text, LISTEN_SHAPE) ??
    refuse(text, 'a TCP address to listen on', '/ip4/0.0.0.0/tcp/4001')
  )
}

export function parseAnnounceAddress(text: string): Multiaddr {
  return (
    parseShaped(text, ANNOUNCE_SHAPE) ??
    refuse(text, 'a TCP address to announce', '/dns4/example.com/tcp/4001')
  )
}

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

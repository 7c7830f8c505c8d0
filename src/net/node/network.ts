import type { Multiaddr } from '@multiformats/multiaddr'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { parsePeerAddress } from '../addresses.js'

export const LAN_PROTOCOL = '/ipfs/lan/kad/1.0.0'
export const PUBLIC_PROTOCOL = '/ipfs/kad/1.0.0'

/** Those of Kubo 0.40. */
const PUBLIC_BOOTSTRAP_PEERS = [
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmNnooDu7bfjPFoTZYxMNLWUQJyrVwtbZg5gBMjTezGAJN',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmQCU2EcMqAqQPR2i9bChDtGNJchTbq5TbXJJ16u19uLTa',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmbLHAnMoJPWSCR5Zhtx6BHJX9KiKNN6tpvbUcqanj75Nb',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmcZf59bWwK5XFi76CZX8cbJ4BhTzzA3gU1ZjYZcYW3dwt',
  '/dnsaddr/va1.bootstrap.libp2p.io/p2p/12D3KooWKnDdG3iXw9eTFijk3EWSunZcFi54Zka4wmtqtt6rPxc8',
  '/ip4/104.131.131.82/tcp/4001/p2p/QmaCpDMGvV2BGHeYERUEnRQAwe3N8SzbUtfsmvsqQLuvuJ',
]

export interface NetworkOptions {
  /** DHT servers to stay connected to: TCP addresses that end in `/p2p/<peer id>`. */
  peers?: readonly string[]
  /** Join the public IPFS DHT. `peers` then replaces its bootstrap list. */
  public?: boolean
  /** The DHT of `peers`. Default: `/ipfs/lan/kad/1.0.0`. */
  protocol?: string
}

export interface NetworkChoice {
  kind: 'embedded' | 'private' | 'public'
  protocol: string
  /** Where to join. Empty for the embedded network until its servers run. */
  peers: Multiaddr[]
}

/** @throws {InvalidOptionsError} For a bad address, or options that contradict each other. */
export function chooseNetwork(options: NetworkOptions): NetworkChoice {
  const { peers: own = [], public: isPublic = false, protocol } = options
  if (protocol !== undefined && (isPublic || own.length === 0)) {
    throw new InvalidOptionsError(
      (name) => `${name('protocol')} goes with ${name('peers')}, and not with ${name('public')}`,
    )
  }
  if (protocol !== undefined) requireProtocolId(protocol)
  if (protocol === PUBLIC_PROTOCOL) {
    throw new InvalidOptionsError(
      (name) => `${protocol} is the public DHT: join it with ${name('public')}`,
    )
  }
  const texts = isPublic && own.length === 0 ? PUBLIC_BOOTSTRAP_PEERS : own
  const peers = [...new Set(texts)].map(parsePeerAddress)
  if (isPublic) return { kind: 'public', protocol: PUBLIC_PROTOCOL, peers }
  return {
    kind: own.length > 0 ? 'private' : 'embedded',
    protocol: protocol ?? LAN_PROTOCOL,
    peers,
  }
}

/** For a node that starts no servers of its own. */
export function requireNetwork(options: NetworkOptions): NetworkChoice {
  const network = chooseNetwork(options)
  if (network.kind !== 'embedded') return network
  throw new InvalidOptionsError(
    (name) => `Name a network with ${name('peers')} or ${name('public')}`,
  )
}

export function requireProtocolId(protocol: string): void {
  if (/^(\/[\w.-]+)+$/.test(protocol)) return
  throw new InvalidOptionsError(
    (name) => `${name('protocol')} must be an id such as ${LAN_PROTOCOL}`,
  )
}

import type { Multiaddr } from '@multiformats/multiaddr'
import { refuseUnknown } from '@softstate/core/internal'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { type NamedPeer, parsePeerAddress, parseSecret } from '../addresses.js'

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
  /** DHT servers to stay connected to: TCP addresses that end in `/p2p/<peer id>`, and in a closed group `+<secret>`. */
  peers?: readonly string[]
  /** Join the public IPFS DHT. `peers` then replaces its bootstrap list. */
  public?: boolean
  /** The DHT of `peers`. Default: `/ipfs/lan/kad/1.0.0`. */
  protocol?: string
  /** A closed group's, for addresses that are given without it. */
  secret?: string
}

type Origin = { kind: string; secret?: string }

export interface NetworkChoice {
  kind: 'embedded' | 'private' | 'public'
  protocol: string
  /** Where to join. Empty for the embedded network until its servers run. */
  peers: Multiaddr[]
  /** Of the closed group that the node is in. */
  secret?: string
}

/** For what is left of a command's options once its own are taken out. */
export function refuseAllButNetwork(options: NetworkOptions): void {
  const { peers, public: isPublic, protocol, secret, ...unknown } = options
  refuseUnknown(unknown)
}

/**
 * @param origin The target, which may be a share's address with a secret.
 * @throws {InvalidOptionsError} For a bad address, or options that contradict each other.
 */
export function chooseNetwork(options: NetworkOptions, origin?: Origin): NetworkChoice {
  const { peers: own = [], public: isPublic = false, protocol } = options
  requireShapes({ peers: own }, { public: isPublic })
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
  const named = [...new Set(texts)].map(parsePeerAddress)
  const peers = named.map(({ address }) => address)
  const secret = chooseSecret(options, named, origin?.secret)
  if (isPublic) return { kind: 'public', protocol: PUBLIC_PROTOCOL, peers }
  return {
    kind: own.length > 0 ? 'private' : 'embedded',
    protocol: protocol ?? LAN_PROTOCOL,
    peers,
    secret,
  }
}

/** A node is in one group or in none: from two networks, it would hand the files of one to the other. */
function chooseSecret(
  options: NetworkOptions,
  peers: NamedPeer[],
  ofOrigin: string | undefined,
): string | undefined {
  const given = options.secret === undefined ? undefined : parseSecret(options.secret)
  const all = [given, ofOrigin, ...peers.map(({ secret }) => secret)]
  const [secret, another] = new Set(all.filter((each) => each !== undefined))
  if (secret === undefined) return undefined
  const danger = "since that would publish the group's files"
  if (options.public) {
    throw new InvalidOptionsError(
      (name) => `A group's secret cannot go with ${name('public')}, ${danger}`,
    )
  }
  if (another !== undefined) {
    throw new InvalidOptionsError(
      (name) =>
        `Two different secrets were given${given === undefined ? '' : `, one of them by ${name('secret')}`}. Give one, or the files of one group would reach the other.`,
    )
  }
  const open = peers.find((peer) => peer.secret === undefined)
  if (open === undefined || given !== undefined) return secret
  throw new InvalidOptionsError(
    `A group's secret cannot go with the open peer ${open.address}, ${danger}. If it is in the group, give its address with the secret.`,
  )
}

/** For a node that starts no servers of its own. */
export function requireNetwork(options: NetworkOptions, origin?: Origin): NetworkChoice {
  const network = chooseNetwork(options, origin)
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

import type { Multiaddr } from '@multiformats/multiaddr'
import type { NetworkFlags } from '../../cli/flags.js'
import { UsageError } from '../../cli/output.js'
import { parsePeerAddress } from './addresses.js'

const LAN_PROTOCOL = '/ipfs/lan/kad/1.0.0'
const PUBLIC_PROTOCOL = '/ipfs/kad/1.0.0'

/** Those of Kubo 0.40. */
const PUBLIC_BOOTSTRAP_PEERS = [
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmNnooDu7bfjPFoTZYxMNLWUQJyrVwtbZg5gBMjTezGAJN',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmQCU2EcMqAqQPR2i9bChDtGNJchTbq5TbXJJ16u19uLTa',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmbLHAnMoJPWSCR5Zhtx6BHJX9KiKNN6tpvbUcqanj75Nb',
  '/dnsaddr/bootstrap.libp2p.io/p2p/QmcZf59bWwK5XFi76CZX8cbJ4BhTzzA3gU1ZjYZcYW3dwt',
  '/dnsaddr/va1.bootstrap.libp2p.io/p2p/12D3KooWKnDdG3iXw9eTFijk3EWSunZcFi54Zka4wmtqtt6rPxc8',
  '/ip4/104.131.131.82/tcp/4001/p2p/QmaCpDMGvV2BGHeYERUEnRQAwe3N8SzbUtfsmvsqQLuvuJ',
]

export interface NetworkChoice {
  kind: 'embedded' | 'private' | 'public'
  protocol: string
  /** Where to join. Empty for the embedded network until its servers run. */
  peers: Multiaddr[]
  /** Whether `peers` came from `--peer`. */
  hasOwnPeers: boolean
}

/** @throws {UsageError} For a bad address, or flags that contradict each other. */
export function chooseNetwork(flags: NetworkFlags): NetworkChoice {
  const hasOwnPeers = flags.peer !== undefined
  if (flags.protocol !== undefined && (flags.public || !hasOwnPeers)) {
    throw new UsageError('--protocol goes with --peer, and not with --public')
  }
  if (flags.protocol === PUBLIC_PROTOCOL) {
    throw new UsageError(`${PUBLIC_PROTOCOL} is the public DHT: join it with --public`)
  }
  const texts = new Set(flags.peer ?? (flags.public ? PUBLIC_BOOTSTRAP_PEERS : []))
  const peers = [...texts].map(parsePeerAddress)
  if (flags.public) return { kind: 'public', protocol: PUBLIC_PROTOCOL, peers, hasOwnPeers }
  const protocol = flags.protocol ?? LAN_PROTOCOL
  return { kind: hasOwnPeers ? 'private' : 'embedded', protocol, peers, hasOwnPeers }
}

/** The flags that join the same network. One server of the embedded network leads to the rest. */
export function flagsFor({ kind, protocol, peers, hasOwnPeers }: NetworkChoice): string[] {
  const named = hasOwnPeers ? peers : kind === 'embedded' ? peers.slice(0, 1) : []
  const flags = named.flatMap((peer) => ['--peer', peer.toString()])
  if (kind === 'public') return ['--public', ...flags]
  return protocol === LAN_PROTOCOL ? flags : [...flags, '--protocol', protocol]
}

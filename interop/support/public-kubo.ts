import type { Host, Internet } from './internet.js'
import { type Kubo, startKubo } from './kubo.js'
import type { KuboSettings } from './kubo-config.js'

/** Kubo's own defaults for NAT, in place of the loopback-only ones. Only for a host of `Internet`. */
const OPEN: KuboSettings = {
  'Addresses.Swarm': ['/ip4/0.0.0.0/tcp/4001', '/ip4/0.0.0.0/udp/4001/quic-v1'],
  'AutoNAT.ServiceMode': 'enabled',
  'Routing.LoopbackAddressesOnLanDHT': false,
  'Swarm.AddrFilters': [],
  'Swarm.EnableHolePunching': true,
  'Swarm.RelayClient.Enabled': true,
  'Swarm.RelayService.Enabled': true,
  'Swarm.Transports.Network': { WebRTCDirect: false, WebTransport: false },
}

export interface PublicServer extends Kubo {
  host: Host
}

/** Servers of the public DHT, each on a public host of its own, with AutoNAT and a relay. */
export async function startServers(internet: Internet, count: number): Promise<PublicServer[]> {
  const config = {
    ...OPEN,
    'Routing.Type': 'dhtserver',
    // Kubo relays only once it knows that it is public, which would take it a minute to learn.
    'Internal.Libp2pForceReachability': 'public',
  }
  const hosts: Host[] = []
  while (hosts.length < count) hosts.push(await internet.addPublicHost())
  const servers = await Promise.all(
    hosts.map(async (host) => {
      const [kubo] = (await startKubo(1, { config, within: host.within })).nodes
      return { ...kubo, host, address: `/ip4/${host.ip}/tcp/4001/p2p/${kubo.peerId}` }
    }),
  )
  for (const [index, server] of servers.entries()) {
    const earlier = servers.slice(0, index).map(({ address }) => address)
    if (index > 0) await server.ipfs('swarm', 'connect', ...earlier)
  }
  return servers
}

/** Somebody's Kubo, which has joined the public DHT through these peers. */
export async function startUser(
  { within }: Pick<Host, 'within'>,
  bootstrap: readonly string[],
  config: KuboSettings = {},
): Promise<Kubo> {
  const settings = { ...OPEN, 'Routing.Type': 'dhtclient', Bootstrap: bootstrap, ...config }
  return (await startKubo(1, { config: settings, within, join: bootstrap })).nodes[0]
}

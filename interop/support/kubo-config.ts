/** Kubo settings by dotted path, as `ipfs config` names them: `{ 'Provide.Enabled': true }`. */
export type KuboSettings = Record<string, unknown>

/** For each of the first eight bits, the addresses that first differ from 127.0.0.0 there. */
const ALL_BUT_LOOPBACK = Array.from({ length: 8 }, (_, bit) => {
  const firstByte = ((127 >> (7 - bit)) ^ 1) << (7 - bit)
  return `/ip4/${firstByte}.0.0.0/ipcidr/${bit + 1}`
})

/** A daemon with these settings neither dials nor resolves anything beyond loopback. */
export const LOOPBACK_ONLY: KuboSettings = {
  'Addresses.API': '/ip4/127.0.0.1/tcp/0',
  'Addresses.Gateway': [],
  'Addresses.Swarm': ['/ip4/127.0.0.1/tcp/0'],
  'AutoConf.Enabled': false,
  'AutoNAT.ServiceMode': 'disabled',
  'AutoTLS.Enabled': false,
  Bootstrap: [],
  'DNS.Resolvers': {},
  'Discovery.MDNS.Enabled': false,
  'HTTPRetrieval.Enabled': false,
  'Ipns.DelegatedPublishers': [],
  'Plugins.Plugins.telemetry': { Disabled: true, Config: { Mode: 'off' } },
  'Provide.Enabled': false,
  'Routing.DelegatedRouters': [],
  'Routing.LoopbackAddressesOnLanDHT': true,
  'Routing.Type': 'dht',
  'Swarm.AddrFilters': [...ALL_BUT_LOOPBACK, '/ip6/::/ipcidr/0'],
  'Swarm.ConnMgr.Type': 'none',
  'Swarm.DisableNatPortMap': true,
  'Swarm.EnableHolePunching': false,
  'Swarm.RelayClient.Enabled': false,
  'Swarm.RelayService.Enabled': false,
  'Swarm.Transports.Network': {
    QUIC: false,
    Relay: false,
    WebRTCDirect: false,
    WebTransport: false,
    Websocket: false,
  },
  'Version.SwarmCheckEnabled': false,
}

export function applySettings(config: KuboSettings, settings: KuboSettings): void {
  for (const [path, value] of Object.entries(settings)) {
    const names = path.split('.')
    const last = names.pop() as string
    let section = config
    for (const name of names) {
      section[name] ??= {}
      section = section[name] as KuboSettings
    }
    section[last] = structuredClone(value)
  }
}

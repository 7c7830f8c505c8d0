import { hostOf } from '../../net/addresses.js'
import type { HubNode } from './hub-node.js'
import { type Quota, quotaHostOf, type StoredKind } from './limits.js'
import type { HostUse, HubLimits } from './types.js'

const MOST_LISTED = 100

/** Each has a limit for one host, whose name ends in `PerHost`. */
export const HOST_USES = ['connections', 'records', 'providers', 'names', 'reservations'] as const

type Stored = Record<StoredKind, Quota>

/** The hosts that are connected or have stored something, those nearest to a limit first. */
export function listHosts(node: HubNode, stored: Stored, limits: HubLimits): HostUse[] {
  const connected = new Map<string, { peers: Set<string>; ips: string[] }>()
  for (const { direction, remoteAddr, remotePeer } of node.getConnections()) {
    if (direction !== 'inbound') continue
    const host = quotaHostOf(remoteAddr)
    const seen = connected.get(host) ?? { peers: new Set(), ips: [] }
    seen.peers.add(`${remotePeer}`)
    seen.ips.push(hostOf(remoteAddr))
    connected.set(host, seen)
  }
  const reserving = node.services.hub.status().hosts
  const { records, providers, names } = stored
  const hosts = new Set([...connected.keys(), ...providers.byHost.keys(), ...names.byHost.keys()])
  const uses = [...hosts].sort().map((host): HostUse => {
    const { peers = [], ips = [] as string[] } = connected.get(host) ?? {}
    return {
      host,
      peers: [...peers],
      connections: ips.length,
      records: records.byHost.get(host) ?? 0,
      providers: providers.byHost.get(host) ?? 0,
      names: names.byHost.get(host) ?? 0,
      reservations: reserving.filter((ip) => ips.includes(ip)).length,
    }
  })
  const fullness = (use: HostUse): number =>
    Math.max(...HOST_USES.map((kind) => use[kind] / limits[`${kind}PerHost`]))
  return uses.sort((a, b) => fullness(b) - fullness(a)).slice(0, MOST_LISTED)
}

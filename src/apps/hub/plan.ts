import { join, resolve } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { refuseUnknown } from '@softstate/core/internal'
import { parseAnnounceAddress, parseListenAddress, parseSecret } from '../../net/addresses.js'
import { DEFAULT_LIMITS as RELAY_LIMITS } from '../../net/nat/hub-relay.js'
import { connectionLimits } from '../../net/node/base-options.js'
import { LAN_PROTOCOL, PUBLIC_PROTOCOL, requireProtocolId } from '../../net/node/network.js'
import { type AccessOptions, checkAccess } from '../../runtime/group-key.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { userStateFolder } from '../../runtime/locations.js'
import { STORAGE_LIMITS } from './limits.js'
import type { HubLimits, HubOptions } from './types.js'

const CONNECTIONS_PER_HOST = 64
/** There a relayed connection lasts for as long as it is used. */
const CLOSED_LIMITS = { circuitsPerReservation: 256 }

export interface HubPlan {
  listen: Multiaddr[]
  announce: Multiaddr[]
  protocol: string
  limitsFor(isClosed: boolean): HubLimits
  access: AccessOptions & { given?: string }
  stateDir: string
}

/** Checks the settings and adds their defaults. It starts nothing and writes nothing. */
export function planHub(settings: Omit<HubOptions, 'onEvent' | 'signal' | 'start'>): HubPlan {
  const {
    listen = ['/ip4/127.0.0.1/tcp/0'],
    announce = [],
    protocol = LAN_PROTOCOL,
    limits = {},
    stateDir = join(userStateFolder(), 'hub'),
    open,
    closed,
    newSecret,
    secret,
    ...unknown
  } = settings
  refuseUnknown(unknown)
  requireShapes({ listen, announce })
  if (listen.length === 0) refuse('listen', 'needs an address')
  if (stateDir === '') refuse('stateDir', 'needs a folder')
  if (protocol === PUBLIC_PROTOCOL)
    refuse('protocol', 'is the public DHT, and a hub serves a group')
  requireProtocolId(protocol)
  const given = secret === undefined ? undefined : parseSecret(secret)
  const defaults: HubLimits = {
    ...STORAGE_LIMITS,
    ...RELAY_LIMITS,
    connections: connectionLimits().maxConnections,
    connectionsPerHost: CONNECTIONS_PER_HOST,
  }
  for (const [name, value] of Object.entries(limits)) {
    if (!Object.hasOwn(defaults, name)) {
      refuse('limits', `has no "${name}". Choose from ${Object.keys(defaults).join(', ')}.`)
    }
    if (!Number.isSafeInteger(value) || value < 1) {
      refuse('limits', `needs a whole number of 1 or more for ${name}`)
    }
  }
  return {
    listen: [...new Set(listen)].map(parseListenAddress),
    announce: announce.map(parseAnnounceAddress),
    protocol,
    limitsFor: (isClosed) => ({ ...defaults, ...(isClosed && CLOSED_LIMITS), ...limits }),
    access: { ...checkAccess(settings, given), given },
    stateDir: resolve(stateDir),
  }
}

function refuse(option: string, problem: string): never {
  throw new InvalidOptionsError((name) => `${name(option)} ${problem}`)
}

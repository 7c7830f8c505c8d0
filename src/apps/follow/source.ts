import type { Multiaddr } from '@multiformats/multiaddr'
import { parseHolderAddress } from '../../net/addresses.js'
import { type NameTarget, parseTarget } from '../../net/names/target.js'
import { type NetworkChoice, type NetworkOptions, requireNetwork } from '../../net/node/network.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'

/** Where versions are heard: from the share and its gossipsub relays, or through a DHT. */
export type FollowSource = { target: NameTarget } & (
  | { addresses: Multiaddr[] }
  | { network: NetworkChoice }
)

/** @throws {InvalidOptionsError} */
export function chooseSource(text: string, options: NetworkOptions): FollowSource {
  const { peers = [], public: isPublic, protocol } = options
  requireShapes({ peers }, { public: isPublic })
  const target = parseTarget(text)
  if (target.kind === 'cid') {
    throw new InvalidOptionsError(
      `"${text}" is a CID, which never changes. Give a name or an address.`,
    )
  }
  if (target.path.length > 0) {
    throw new InvalidOptionsError(
      `Only a whole share can be followed. Leave out /${target.path.join('/')}`,
    )
  }
  if (target.address === undefined || isPublic || protocol !== undefined) {
    return { target, network: requireNetwork(options) }
  }
  return { target, addresses: [target.address, ...peers.map(parseHolderAddress)] }
}

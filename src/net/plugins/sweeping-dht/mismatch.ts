import { isNetworkAddress } from '@libp2p/utils'
import { scopeOf } from '../../addresses.js'
import { announcedAddresses } from '../../dht/network.js'
import type { KadInternals } from '../../internals.js'

const CHECK_INTERVAL_MS = 4_000

/** The DHT's options do not fit the network that the node is on, so no wait would help. */
class DhtMismatchError extends Error {
  override name = 'DhtMismatchError'
}

type Wait = (signal: AbortSignal) => Promise<void>

/** Ends the waits for a peer's confirmation, once two checks in a row show that none can come. */
export function mismatchWatch(dht: KadInternals): (wait: Wait) => Promise<void> {
  const waits = new Set<AbortController>()
  let timer: NodeJS.Timeout | undefined

  function startChecking(): NodeJS.Timeout {
    let earlier: string | undefined
    return setInterval(async () => {
      // The peer store lacks a peer that is still being identified.
      const mismatch = await findMismatch(dht).catch(() => undefined)
      if (mismatch !== undefined && mismatch === earlier) {
        const error = new DhtMismatchError(`${mismatch} What was provided stays queued.`)
        for (const wait of waits) wait.abort(error)
      }
      earlier = mismatch
    }, CHECK_INTERVAL_MS)
  }

  return (wait) => {
    const controller = new AbortController()
    if (waits.add(controller).size === 1) timer = startChecking()
    return wait(controller.signal).finally(() => {
      waits.delete(controller)
      if (waits.size === 0) clearInterval(timer)
    })
  }
}

async function findMismatch(dht: KadInternals): Promise<string | undefined> {
  const { connectionManager, peerStore, addressManager } = dht.components
  const peers = await Promise.all(
    connectionManager.getConnections().map(async ({ remotePeer, remoteAddr }) => ({
      protocols: (await peerStore.get(remotePeer)).protocols,
      isNearby: isNetworkAddress(remoteAddr) && scopeOf(remoteAddr) !== 'internet',
    })),
  )
  const servers = peers.filter(({ protocols }) => protocols.includes(dht.protocol))
  const isUnaddressed =
    announcedAddresses(dht).length === 0 && addressManager.getAddresses().length > 0
  const mapper = 'peerInfoMapper: passthroughMapper'
  if (servers.length > 0) {
    // Among servers on the internet, a public address may yet be confirmed, or come from a relay.
    if (!isUnaddressed || !servers.every(({ isNearby }) => isNearby)) return undefined
    return `The DHT's servers are on a private network, and its peerInfoMapper drops every address of this node. Give it ${mapper}.`
  }
  const other = peers.flatMap(({ protocols }) => protocols).find((each) => each.includes('/kad/'))
  if (other === undefined) return undefined
  const options = `protocol: ${JSON.stringify(other)}${isUnaddressed ? ` and ${mapper}` : ''}`
  return `No connected peer serves ${dht.protocol}. To join their DHT, give sweepingDHT ${options}.`
}

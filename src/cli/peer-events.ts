import type { PeerEvent } from '../libp2p/node/stay-connected.js'
import { printNote, printWarning } from './output.js'

export function printPeerEvent(event: PeerEvent): void {
  if (event.type === 'peer-reached') printNote(`Reached ${event.address}`)
  else if (event.type === 'peer-unsuitable') printWarning(`${event.peerId} ${event.reason}`)
  else printWarning(`cannot reach ${event.address} (${event.reason}); retrying`)
}

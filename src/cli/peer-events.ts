import { explainPeer } from '../apps/holder/peer-problems.js'
import type { PeerEvent } from '../net/node/membership.js'
import { printNote, printWarning } from './output.js'

export function printPeerEvent(event: PeerEvent): void {
  if (event.type === 'peer-reached') printNote(`Reached ${event.address}`)
  else {
    const { cause, next } = explainPeer(event)
    const retry = event.type === 'peer-unreachable' ? '; retrying.' : '.'
    printWarning(`${cause.replace(/\.$/, '')}${retry} ${next}`)
  }
}

import type { TypedEventTarget } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { HashStatus, RepublisherEvent, RepublisherStatus } from '@softstate/core'
import type { CID } from 'multiformats/cid'
import type { ReachabilityStatus } from '../../nat/status.js'

type RepublisherEvents = { [Event in RepublisherEvent as Event['type']]: CustomEvent<Event> }

/** The `Republisher`'s events, each as the `detail` of an event of its name, and one more. */
export interface SweepEvents extends RepublisherEvents {
  /** Records carry these addresses from now on: after the start, and after each change. */
  addresses: CustomEvent<Multiaddr[]>
}

export interface SweepStatus extends RepublisherStatus {
  /** How the node can be reached, if it has the `reachability` service. `findable` then needs it. */
  reachability?: ReachabilityStatus
}

/** How the announcing is going. The methods throw `NotStartedError` while the node is stopped. */
export interface Sweep extends TypedEventTarget<SweepEvents> {
  status(): SweepStatus
  /** Undefined if the CID is not being announced. */
  inspect(cid: CID): HashStatus | undefined
  /** How many CIDs come due in each equal slice of the next interval. */
  forecast(slices: number): number[]
  /** Sends one CID again now. Without one, sends them all, at the catch-up rate. */
  refresh(cid?: CID): void
  /** Asks the network now for one CID, or for a new sample. `status().audit` gets the result. */
  audit(cid?: CID): void
}

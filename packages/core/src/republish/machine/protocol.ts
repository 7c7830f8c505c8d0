import type { ContentHash, Coverage, Cursor, ProgressUpdate, ProviderRecord } from '../ports.js'
import type { FaultSource, RepublisherEvent } from '../reports.js'
import type { Flight } from './flight.js'
import type { Stretch } from './lookup-queue.js'

/** One of the two lists of the holdings. */
export type Half = 'cached' | 'origin'

export interface Listing {
  type: 'list'
  half: Half
  isRescan: boolean
}

export interface Lookup {
  type: 'lookUp'
  flight: Flight
  /** A scout's lookup has this, and leaves its flight in the line. */
  stretch?: Stretch
  count: number
}

export interface Send {
  type: 'send'
  receiver: string
  flights: Flight[]
  records: ProviderRecord[]
}

/** A question to the servers closest to a hash. */
export interface Probe {
  readonly type: 'audit'
  readonly hash: ContentHash
  readonly key: string
  readonly place: number
  /** Some receivers have yet to answer its last send. */
  readonly isUnderWay: boolean
}

/** What the machine wants done. Each call of a port is answered by exactly one closing event. */
export type Action =
  | Listing
  | Lookup
  | Send
  | Probe
  | { type: 'read'; flight: Flight }
  | { type: 'askForPeers' }
  | { type: 'load' }
  | { type: 'save'; update: ProgressUpdate }
  /** Callers that wait for this hash have their answer: it is announced, or it is not held. */
  | { type: 'settle'; hash: ContentHash; isHeld: boolean }
  | { type: 'report'; event: RepublisherEvent }

/** Everything that can happen to the machine. */
export type Event =
  // From the caller.
  | { type: 'start'; hasProgress: boolean }
  | { type: 'stop' }
  | { type: 'added' | 'evicted' | 'refresh'; hash: ContentHash }
  | { type: 'announce'; hash: ContentHash; isUrgent: boolean }
  | { type: 'audit'; hash: ContentHash | undefined }
  | { type: 'refreshAll' | 'bulkBegan' | 'bulkEnded' | 'peerConnected' }
  // From the clock: the deadline has come, in a new turn of the event loop.
  | { type: 'tick' }
  // From the holdings.
  | { type: 'listed'; listing: Listing; hash: ContentHash }
  | { type: 'listEnded'; listing: Listing; isWhole: boolean }
  | { type: 'read'; flight: Flight; coverage: Coverage | undefined }
  // From the network.
  | { type: 'found'; lookup: Lookup; receivers: readonly string[] }
  | { type: 'answered'; send: Send; answers: readonly boolean[] }
  | { type: 'unanswered'; send: Send; error: unknown }
  | { type: 'audited'; probe: Probe; answers: readonly boolean[] }
  | { type: 'peers'; hasPeers: boolean }
  // From the progress store.
  | { type: 'loadedCursor'; cursor: Cursor }
  | { type: 'loadedHash'; hash: ContentHash; dueAtMs?: number }
  | { type: 'loadEnded' | 'saveEnded'; isWhole: boolean }
  // From any port, before the event that closes the call.
  | { type: 'fault'; source: FaultSource; error: unknown }

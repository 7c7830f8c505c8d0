export type RepublisherEvent =
  /** A snapshot was read. `added` counts the hashes that had no due time. */
  | { type: 'seeded'; reason: SeedReason; added: number }
  /** One batch ended. `error` is set when the receiver itself failed. */
  | { type: 'sent'; receiver: string; accepted: number; failed: number; error?: unknown }
  /** A port threw. Republishing goes on, and the work is tried again. */
  | { type: 'fault'; source: FaultSource; error: unknown }
  /** No receiver can be reached, or one can again. */
  | { type: 'offline' | 'online' }
  /** Keeping every hash alive takes a higher rate than the settings allow. */
  | { type: 'overloaded'; demandPerSecond: number; allowedPerSecond: number }
  /** Servers answered an audit. The counts are those of the status. */
  | { type: 'audited'; sampled: number; found: number; thin: number }
  /** An audit found too few records, so this many hashes are sent again. */
  | { type: 'repair'; scope: RepairScope; hashes: number }

export type RepairScope = 'hash' | 'region' | 'all'

/** `'lag'` follows an overflow of the event queue, and `'retry'` a list that failed. */
export type SeedReason = 'start' | 'lag' | 'rescan' | 'retry'

export type FaultSource = 'cached' | 'origin' | 'coverage' | 'lookup' | 'progress'

export interface RepublisherStatus {
  /** Every held hash was accepted, none can have lapsed, no audit misses one, and there are peers. */
  findable: boolean
  /** Peers are reachable, the rates allow the demand, and due hashes go out in good time. */
  keepingUp: boolean
  /** A snapshot is not yet read to its end, so `held` may still rise. */
  seeding: boolean
  offline: boolean
  held: number
  announced: number
  overdue: number
  inFlight: number
  /** Hashes waiting to be tried again, since no receiver accepted them. */
  failing: number
  /** Peers that accepted a record within the last cycle. */
  receivers: number
  /**
   * At 1, 2, ...: how many of the last 1,024 accepted hashes that many receivers took. At 0: how
   * many failing hashes have no live record.
   */
  replicas: number[]
  /** Over those 1,024. Undefined until this run has had a hash accepted. */
  medianReplicas: number | undefined
  /** Totals since the start, with one record for each hash and receiver. */
  recordsAccepted: number
  recordsFailed: number
  /** Hashes a second: what the timing needs, and what the rate settings allow. */
  demandPerSecond: number
  allowedPerSecond: number
  intervalMs: number
  nextDueAtMs: number | undefined
  /** From 0 up to 1. Undefined under jitter. */
  sweepPosition: number | undefined
  /** Undefined if the network port cannot audit. */
  audit: AuditStatus | undefined
}

/** What the servers said when they were asked for a sample of the hashes, as a stranger asks. */
export interface AuditStatus {
  /**
   * - `pending`: there is no sample yet, or an audit that was asked for has not ended.
   * - `found`: every sampled hash was.
   * - `missing`: one was at none of its closest servers, or the repair of such a loss is under way.
   * - `unanswered`: no server answered the last three audits.
   */
  verdict: 'pending' | 'found' | 'missing' | 'unanswered'
  /** The last hashes that were asked about, at most 16. */
  sampled: number
  found: number
  /** Of those found: how many were at no more than half of their closest servers. */
  thin: number
  /** When servers last answered. */
  atMs: number | undefined
  repairing: RepairScope | undefined
  /** Set while a wider repair is held back, since earlier ones did not last: until when. */
  repairAtMs: number | undefined
  /** The total since the start. */
  repairs: number
}

export interface HashStatus {
  announced: boolean
  /** Queued for sending, or being sent. */
  inFlight: boolean
  dueAtMs: number
  /** Attempts in a row that no receiver accepted. */
  failures: number
}

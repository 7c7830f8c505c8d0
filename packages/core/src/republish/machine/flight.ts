import type { ContentHash, ProviderRecord } from '../ports.js'

/** One attempt to announce one hash to all of its receivers. A hash at rest has none. */
export interface Flight {
  readonly hash: ContentHash
  readonly key: string
  /** Added or asked for, so it goes ahead of the hashes that merely came due. */
  readonly isUrgent: boolean
  /** No later than the due time that it serves. The saved cursor may not pass this. */
  readonly dueAtMs: number
  /** The records of the last cycle live at least until then. */
  readonly lapsesAtMs: number
  phase: Phase
}

export type Phase =
  | { readonly name: 'queued' }
  /** `isStale`: the hash gained a block since the read began. */
  | { readonly name: 'reading'; readonly startedAtMs: number; isStale: boolean }
  | Delivery
  /** Landed or evicted. A late answer, or a place in a send queue, no longer counts. */
  | { readonly name: 'over' }

export interface Delivery {
  /** `routing` waits for receivers: the first ones, or those that replace some that failed. */
  name: 'routing' | 'sending'
  readonly startedAtMs: number
  readonly record: ProviderRecord
  readonly tried: string[]
  /** Of the tried receivers: those yet to answer, those that accepted, those that failed or rest. */
  pending: number
  accepted: number
  unreachable: number
  /** How the hash stood at the first acceptance, which tells what the saved progress lacks. */
  was: 'new' | 'failing' | 'announced'
  /** When as many receivers had accepted as were still pending. */
  mostlyDoneAtMs: number
}

export function isDelivery(phase: Phase): phase is Delivery {
  return phase.name === 'sending' || phase.name === 'routing'
}

/** For the bounded maps of hashes under way. The millions at rest are in the scheduler. */
export function keyOf(hash: ContentHash): string {
  return Reflect.apply(String.fromCharCode, undefined, hash)
}

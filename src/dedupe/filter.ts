import type { Batch } from './batch.js'

/** The most records that are written before their ids are stored, and so that a crash can repeat. */
export const MAX_UNRECORDED = 1024

/** Writes out the records among `from` up to `to` that the batch marks as fresh. */
export type Emit = (batch: Batch, from: number, to: number) => Promise<void>

/** A seen set that decides which records pass. */
export interface Filter {
  /** Emits each part of the batch once, in order. */
  pass(batch: Batch, emit: Emit, signal: AbortSignal): Promise<void>
  /** The cap, once it has made the set forget a live id. */
  exceededCap?(): number | undefined
}

/** An omitted setting is the stored one, or else none. `Infinity` is none, and clears the stored. */
export interface Limits {
  /** How many ids to remember. Without it none is forgotten for lack of room. */
  max?: number
  retentionMs?: number
  /** What ids without a cap may take. */
  maxMemoryBytes: number
}

import { setTimeout as sleep } from 'node:timers/promises'
import type { Inbox } from '@softstate/core'
import { Backoff } from '../runtime/loop.js'
import type { Batch } from './batch.js'
import { type Emit, type Filter, MAX_UNRECORDED } from './filter.js'

const MAX_PAUSE_MS = 250
const PAUSES_IN_A_LONG_WAIT = 30

/** Passes records through an Inbox, so that an id is stored only after its record was written. */
export function passThrough(inbox: Inbox, onLongWait?: () => void): Filter['pass'] {
  let claimSize = MAX_UNRECORDED
  return async (batch, emit, signal) => {
    const pauses = new Backoff(2, MAX_PAUSE_MS)
    for (let from = 0; from < batch.count; ) {
      const size = Math.min(claimSize, batch.count - from)
      const settled = await passUntilBusy(inbox, batch, from, size, emit)
      from += settled
      // What is claimed past a busy id is given back, so claim little while others are near.
      claimSize = Math.min(MAX_UNRECORDED, 2 * (settled === size ? claimSize : settled + 1))
      if (settled > 0) pauses.reset()
      if (settled === size) continue
      if (pauses.failures === PAUSES_IN_A_LONG_WAIT) onLongWait?.()
      await sleep(Math.random() * pauses.next(), undefined, { signal })
    }
  }
}

/** Returns how many records were settled. No claim is held afterwards, so waiting cannot deadlock. */
async function passUntilBusy(
  inbox: Inbox,
  batch: Batch,
  from: number,
  size: number,
  emit: Emit,
): Promise<number> {
  const ids = Array.from({ length: size }, (_, at) => batch.id(from + at))
  batch.fresh.fill(0, from, from + size)
  let emitted = 0
  const write = (_: unknown, indexes: number[]): Promise<void> => {
    for (const index of indexes) batch.fresh[from + index] = 1
    emitted = indexes[indexes.length - 1] + 1
    return emit(batch, from, from + emitted)
  }
  const firstBusy = (await inbox.receiveBatch(ids, write, { ordered: true })).indexOf('busy')
  const settled = firstBusy === -1 ? size : firstBusy
  if (settled > emitted) await emit(batch, from + emitted, from + settled)
  return settled
}

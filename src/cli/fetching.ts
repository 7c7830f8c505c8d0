import type { FetchProgress, GetEvent, MirrorOnceEvent } from '../apps/index.js'
import { describeHeldBack, describeProgress } from '../files/sync/progress.js'
import { keepHeapRoom } from './heap-room.js'
import { clearProgress, printEvent, printNote, printWarning, showProgress } from './output.js'
import { warnOf } from './warnings.js'

const JSON_PROGRESS_MS = 1_000

type Event = GetEvent | MirrorOnceEvent

/**
 * Shows how a fetch goes, until it ends.
 *
 * @param inJson With `--json`, the events that are printed.
 */
export function showFetching<Result>(
  inJson: Array<Event['type']> | undefined,
  fetch: (onEvent: (event: Event) => void) => Promise<Result>,
): Promise<Result> {
  keepHeapRoom()
  let progress: FetchProgress | undefined
  let printedAtMs = performance.now()
  const endProgress = inJson
    ? undefined
    : showProgress(() => progress && describeProgress(progress))

  return fetch((event) => {
    if (event.type === 'progress') {
      progress = event
      if (!inJson || performance.now() - printedAtMs < JSON_PROGRESS_MS) return
      printedAtMs = performance.now()
    }
    if (event.type === 'mirrored') progress = undefined
    // The user's command may be the next to write.
    clearProgress()
    if (inJson?.includes(event.type)) printEvent(event)
    if (event.type === 'held-back') printWarning(describeHeldBack(event.missing, event.root))
    else if (event.type === 'fetching' && !inJson) printNote(`Fetching ${event.root}`)
    else if (event.type === 'ran' && !inJson) printNote(`Ran the command for ${event.root}`)
    else warnOf(event)
  }).finally(endProgress)
}

import type { FetchProgress, MirrorOnceEvent, MirrorOnceOptions } from '../../apps/index.js'
import { mirrorOnce, previewMirror } from '../../apps/mirror/mirror-once.js'
import { describeHeldBack, describeProgress } from '../../files/sync/progress.js'
import { count, counted, size } from '../../runtime/words.js'
import { keepHeapRoom } from '../heap-room.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { ProgressLine } from '../progress-line.js'
import { warnOf } from '../warnings.js'
import { type MirrorCall, mirrorSettings } from './mirror.js'

const IN_JSON = ['fetching', 'mirrored', 'held-back', 'set-aside', 'ran']

function optionsOf(call: MirrorCall): MirrorOnceOptions {
  return { ...mirrorSettings(call), timeoutMs: call.flags.timeout, signal: call.signal }
}

export async function runOnce(call: MirrorCall): Promise<void> {
  const { json } = call.flags
  keepHeapRoom()
  const line = new ProgressLine()
  let progress: FetchProgress | undefined

  function onEvent(event: MirrorOnceEvent): void {
    if (event.type === 'progress') {
      progress = event
      return
    }
    if (event.type === 'mirrored') progress = undefined
    line.clear()
    const { type, ...fields } = event
    if (json && IN_JSON.includes(type)) printJson({ event: type, ...fields })
    if (event.type === 'held-back') printWarning(describeHeldBack(event.missing, event.root))
    else if (event.type === 'fetching' && !json) printNote(`Fetching ${event.root}`)
    else if (event.type === 'ran' && !json) printNote(`Ran the command for ${event.root}`)
    else warnOf(event)
  }

  if (!json) line.start(() => progress && describeProgress(progress))
  const options = { ...optionsOf(call), onEvent }
  const result = await mirrorOnce(call.target, call.dir, options).finally(() => line.stop())
  if (json) printJson({ event: 'done', ...result })
  else printLine(`Mirrored ${result.root}: ${counted(result.files, 'file')}, ${size(result.bytes)}`)
}

export async function dryRun(call: MirrorCall): Promise<void> {
  const options = { ...optionsOf(call), onEvent: warnOf }
  const { root, changes } = await previewMirror(call.target, call.dir, options)
  for (const change of changes) {
    const modes = change.oldMode ? `  (${change.oldMode} -> ${change.newMode})` : ''
    if (call.flags.json) printJson({ event: 'change', ...change })
    else printLine(`${change.action.padEnd(9)}  ${change.path}${modes}`)
  }
  const setAside = changes.filter(({ action }) => action === 'set-aside').length
  printNote(
    `${root} would make ${counted(changes.length, 'change')}, and set aside ${count(setAside)}. Nothing was changed.`,
  )
}

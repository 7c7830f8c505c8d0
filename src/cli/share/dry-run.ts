import { counted, size } from '../../common/words.js'
import { listShared } from '../../folder/disk/listing.js'
import type { Selection } from '../../folder/disk/selection.js'
import { pointsOutside } from '../../folder/disk/tree.js'
import { printJson, printLine } from '../output.js'
import type { Reporter } from './printer.js'

/** Lists every name that would be shared. It reads no file and touches neither state nor network. */
export async function dryRun(
  selection: Selection,
  reporter: Reporter,
  signal: AbortSignal,
): Promise<void> {
  let files = 0
  let bytes = 0
  for await (const { kind, ...entry } of listShared(selection)) {
    if (signal.aborted) return
    if ('reason' in entry) reporter.skipped(entry.path, entry.reason)
    else if (reporter.isJson) printJson({ event: kind, ...entry })
    else if ('target' in entry) printLine(`${entry.path} -> ${entry.target}`)
    else printLine(kind === 'directory' ? `${entry.path}/` : entry.path)
    if ('target' in entry && pointsOutside(entry)) reporter.outsideLink(entry.path, entry.target)
    else if ('target' in entry && (await selection.leavesOutTargetOf(entry.path, entry.target))) {
      reporter.danglingLink(entry.path, entry.target)
    }
    if ('bytes' in entry) {
      files++
      bytes += entry.bytes
    }
  }
  reporter.unusedGlobs(selection)
  reporter.note(`Would share ${counted(files, 'file')}, ${size(bytes)}.`)
}

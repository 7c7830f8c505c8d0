import type { previewShare } from '../../apps/index.js'
import { counted, size } from '../../runtime/words.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { describeWarning } from '../warnings.js'

export async function printPreview(
  entries: ReturnType<typeof previewShare>,
  isJson: boolean,
  signal: AbortSignal,
): Promise<void> {
  let files = 0
  let bytes = 0
  for await (const entry of entries) {
    signal.throwIfAborted()
    const { type, ...fields } = entry
    if (entry.type !== 'file' && entry.type !== 'directory' && entry.type !== 'symlink') {
      printWarning(describeWarning(entry))
    } else if (isJson) printJson({ event: type, ...fields })
    else if (entry.type === 'symlink') printLine(`${entry.path} -> ${entry.target}`)
    else printLine(entry.type === 'directory' ? `${entry.path}/` : entry.path)
    if (entry.type !== 'file') continue
    files++
    bytes += entry.bytes
  }
  printNote(`Would share ${counted(files, 'file')}, ${size(bytes)}.`)
}

import { listShared } from '../../files/scan/listing.js'
import { pointsOutside } from '../../files/scan/tree.js'
import { planShare } from './plan.js'
import type { SelectionEvent, ShareSettings } from './types.js'

type SharedEntry =
  | { type: 'file'; path: string; bytes: number }
  | { type: 'directory'; path: string }
  | { type: 'symlink'; path: string; target: string }

/** Lists what `shareFolder` would share. It reads no file, and touches neither state nor network. */
export async function* previewShare(
  directory: string,
  settings: ShareSettings = {},
): AsyncGenerator<SharedEntry | SelectionEvent> {
  const { selection } = await planShare(directory, settings)
  for await (const { kind: type, ...entry } of listShared(selection)) {
    yield { type, ...entry } as SharedEntry | SelectionEvent
    if (!('target' in entry)) continue
    if (pointsOutside(entry)) yield { type: 'outside-link', ...entry }
    else if (await selection.leavesOutTargetOf(entry.path, entry.target))
      yield { type: 'dangling-link', ...entry }
  }
  for (const glob of selection.unusedGlobs()) yield { type: 'unused-exclude', glob }
}

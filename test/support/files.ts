import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

export const ODD_NAMES = [
  ' spaces ',
  '-rf',
  '__proto__',
  'back\\slash\\',
  '[glob]*?{a,b}',
  '100%25',
  'caf\u00e9',
  'cafe\u0301',
  '\u65e5\u672c\u8a9e',
  // These two sort one way as UTF-16 and the other way as UTF-8.
  '\u{1f600}',
  '\uff5e',
  '\ufffd',
  'x'.repeat(255),
]

/** Writes each path's content under `folder`, with the folders that it needs. */
export function writeFiles(folder: string, files: Record<string, string | Uint8Array>): string {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true })
    writeFileSync(join(folder, path), content)
  }
  return folder
}

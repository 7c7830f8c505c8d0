import { statfsSync } from 'node:fs'
import type { BlockId } from '../../content/unixfs/block.js'
import { count, size } from '../../runtime/words.js'
import type { Staging } from './staging.js'
import type { Entry } from './tree.js'

/** Some disks state a far larger block than a small file takes. */
const LARGEST_BLOCK_BYTES = 4_096

/** An error if the disk of `folder` cannot take what is still lacking of these entries. */
export function lackOfRoom(
  folder: string,
  staging: Staging,
  puts: ReadonlyArray<{ entry: Entry }>,
): Error | undefined {
  const { blocks, bavail, bsize, files, ffree } = statfsSync(folder)
  const blockBytes = Math.min(bsize, LARGEST_BLOCK_BYTES)
  const staged = new Set<BlockId>()
  let [bytes, entries] = [0, 0]
  for (const { entry } of puts) {
    const heldBytes = staged.has(entry.id) ? 0 : staging.diskBytesOf(entry)
    if (heldBytes > 0) staged.add(entry.id)
    else entries++
    if (entry.type === 'directory' || entry.type === 'symlink') continue
    const lackingBytes = Math.max(0, (entry.size ?? entry.totalBytes) - heldBytes)
    bytes += Math.ceil(lackingBytes / blockBytes) * blockBytes
  }
  const lack = (needed: string, free: string): Error =>
    new Error(`The content needs ${needed} more, and the disk of ${folder} has room for ${free}`)
  // A total of zero means that the disk does not say.
  if (blocks > 0 && bytes > bavail * bsize) return lack(size(bytes), size(bavail * bsize))
  return files > 0 && entries > ffree ? lack(`${count(entries)} files`, count(ffree)) : undefined
}

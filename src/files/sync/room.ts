import { statfsSync } from 'node:fs'
import type { BlockId } from '../../content/unixfs/block.js'
import { count, size } from '../../runtime/words.js'
import type { Destination, Part } from './staging.js'
import type { WantedFile } from './tree.js'

/** Some disks state a far larger block than a small file takes. */
const LARGEST_BLOCK_BYTES = 4_096
/** Room for two earlier states of each wanted file, of which the later may be hardly begun. */
const LEFTOVERS_PER_WANTED_BYTE = 2
/** What is left free by data that `makeRoom` could not reckon with. */
const RESERVE_BYTES = 4 * 1024 * 1024

export function hasRoomFor(path: string, bytes: number): boolean {
  const { blocks, bavail, bsize } = statfsSync(path)
  return blocks === 0 || bytes + RESERVE_BYTES <= bavail * bsize
}

export const outOfRoom = (path: string): Error =>
  new Error(`The disk of ${path} has no room for the rest of the content`)

/**
 * What abandoned versions left in the staging folder may save fetching, but must not pile up.
 *
 * @throws If the disk cannot take what is still lacking of `puts`, even without the spare parts.
 */
export function makeRoom(
  into: Destination,
  puts: readonly WantedFile[],
  isSpare: (part: Part) => boolean,
  areAllPuts: boolean,
): void {
  const bytes = puts.reduce((sum, { entry }) => sum + (entry.size ?? entry.totalBytes), 0)
  if (areAllPuts) into.staging.trim(puts, isSpare, LEFTOVERS_PER_WANTED_BYTE * bytes)
  if (lackOfRoom(into, puts) === undefined) return
  into.staging.trim(puts, isSpare, 0)
  const error = lackOfRoom(into, puts)
  if (error) throw error
}

function lackOfRoom({ folder, staging }: Destination, puts: readonly WantedFile[]) {
  const { blocks, bavail, bsize, files, ffree } = statfsSync(folder)
  const blockBytes = Math.min(bsize, LARGEST_BLOCK_BYTES)
  const staged = new Set<BlockId>()
  let [bytes, entries] = [0, 0]
  for (const { entry } of puts) {
    const partBytes = staging.diskBytesOf(entry)
    const heldBytes = staged.has(entry.id) ? 0 : partBytes
    if (heldBytes > 0) staged.add(entry.id)
    else entries++
    if (entry.type === 'directory' || entry.type === 'symlink') continue
    // A further copy takes what the first one took, whatever its own link states.
    const lackingBytes = Math.max(
      0,
      (entry.size ?? Math.max(entry.totalBytes, partBytes)) - heldBytes,
    )
    bytes += Math.ceil(lackingBytes / blockBytes) * blockBytes
  }
  const lack = (needed: string, free: string): Error =>
    new Error(`The content needs ${needed} more, and the disk of ${folder} has room for ${free}`)
  // A total of zero means that the disk does not say.
  if (blocks > 0 && bytes > bavail * bsize) return lack(size(bytes), size(bavail * bsize))
  return files > 0 && entries > ffree ? lack(`${count(entries)} files`, count(ffree)) : undefined
}

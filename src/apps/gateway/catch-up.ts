import type { BlockId, Link } from '../../content/unixfs/block.js'
import { BadContentError, isRaw, readNode } from '../../content/unixfs/read-node.js'
import { findPath } from '../../content/unixfs/reader.js'
import { inParallel, shareThread } from '../../files/io/walk.js'
import type { BlockCache } from './cache.js'
import { isHidden } from './paths.js'
import type { Reading } from './reading.js'

const MOST_FOLDERS = 10_000
const MOST_BYTES = 32_000_000
/** Of the cache, so that the folders do not evict what they lead to. */
const CACHE_SHARE = 1 / 8
const FOLDERS_AT_ONCE = 32

/** What a path has now, and what it had in earlier versions. */
interface Step {
  link: Link
  earlier: Link[]
}

/**
 * Fetches the changed folders on the way to what is cached of earlier versions, which could
 * otherwise not be found with the origin down. False if some could not be had for now.
 */
export async function catchUp(
  top: Step,
  reading: Reading,
  cache: BlockCache,
  signal: AbortSignal,
): Promise<boolean> {
  const mostBytes = Math.min(MOST_BYTES, cache.mostBytes * CACHE_SHARE)
  let foldersLeft = MOST_FOLDERS
  let isDone = true

  async function stepDown({ link: folder, earlier }: Step, next: Step[]): Promise<void> {
    const changed = earlier.filter(({ id }) => id !== folder.id)
    const entries = await cachedEntries(changed, cache, signal)
    if (entries.size === 0 || reading.fetchedBytes > mostBytes) return
    if (isHidden(await reading.load(folder, '')) && folder !== top.link) return
    for (const [name, earlier] of entries) {
      if (reading.fetchedBytes > mostBytes) return
      await shareThread(signal)
      const link = await findPath(reading.load, folder, [name])
      const mayLead = (each: Link): boolean => each.id !== link?.id && cache.hasNode(each.id)
      if (link && !isRaw(link) && earlier.some(mayLead) && foldersLeft-- > 0)
        next.push({ link, earlier })
    }
  }

  for (let level = [top]; level.length > 0 && !signal.aborted; ) {
    const next: Step[] = []
    await inParallel(level, FOLDERS_AT_ONCE, (step) =>
      stepDown(step, next).catch((error) => {
        if (!(error instanceof BadContentError)) isDone = false
      }),
    )
    level = next
  }
  return isDone
}

/** By name. It reads the cache itself, since a `Reading` would offer these old blocks to peers. */
async function cachedEntries(folders: Link[], cache: BlockCache, signal: AbortSignal) {
  const entries = new Map<string, Link[]>()
  const shards = new Map<BlockId, Link>(folders.map((link) => [link.id, link]))
  for (const shard of shards.values()) {
    await shareThread(signal)
    const block = cache.hasNode(shard.id) ? cache.read(shard.id) : undefined
    const node = block && readNode(shard, block)
    if (node?.type !== 'directory') continue
    for (const { link } of node.shards) shards.set(link.id, link)
    for (const { name, link } of node.entries)
      if (cache.has(link.id)) entries.set(name, [...(entries.get(name) ?? []), link])
  }
  return entries
}

import { type BigIntStats, constants, readlinkSync } from 'node:fs'
import { type FileHandle, open, readdir, realpath } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { type BlockId, blockIdOf, type FileBlock } from '../../content/unixfs/block.js'
import { CHUNK_BYTES } from '../../content/unixfs/file-layout.js'

// Every `path` here is absolute, and had no symbolic link in it when the folder was opened.

// Without O_NONBLOCK, a file that was just swapped for a named pipe would hang the open.
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK
const IS_LINUX = process.platform === 'linux'
const HASH_ATTEMPTS = 3
const FINE_TICK_MS = 20
const COARSE_TICK_MS = 2_000

/** `pinnedPath` names what was opened. On Linux it does so whatever is renamed meanwhile. */
async function withOpened<Result>(
  path: string,
  use: (handle: FileHandle, pinnedPath: string) => Promise<Result>,
): Promise<Result> {
  const handle = await open(path, OPEN_FLAGS)
  try {
    // O_NOFOLLOW guards only the last name: a directory above may have become a link.
    const pinnedPath = IS_LINUX ? `/proc/self/fd/${handle.fd}` : path
    const actualPath = IS_LINUX ? readlinkSync(pinnedPath) : await realpath(path)
    if (actualPath !== path) throw new Error('it was moved or replaced while it was read')
    return await use(handle, pinnedPath)
  } finally {
    await handle.close()
  }
}

export function listDirectory(path: string): Promise<string[]> {
  return withOpened(path, (_handle, pinnedPath) => readdir(pinnedPath))
}

interface HashedFile {
  /** As they were before the first byte was read, so any later write makes them differ. */
  stats: BigIntStats
  chunks: BlockId[]
}

interface HashOptions {
  signal: AbortSignal
  onBytes(count: number): void
}

class ShrankError extends Error {}

/** Reads a file through one buffer of at most a chunk. */
export async function hashFile(path: string, options: HashOptions): Promise<HashedFile> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await hashOnce(path, options)
    } catch (error) {
      // Saving a file usually empties it first. That should not drop it from a version.
      if (!(error instanceof ShrankError) || attempt === HASH_ATTEMPTS) throw error
    }
  }
}

function hashOnce(path: string, { signal, onBytes }: HashOptions): Promise<HashedFile> {
  return withOpened(path, async (handle) => {
    const stats = await handle.stat({ bigint: true })
    if (!stats.isFile()) throw new Error('it was replaced while it was read')
    await outwaitTimestamp(stats, signal)
    const sizeBytes = Number(stats.size)
    const buffer = Buffer.allocUnsafe(Math.min(sizeBytes, CHUNK_BYTES))
    const chunks: BlockId[] = []
    let offset = 0
    do {
      signal.throwIfAborted()
      const chunk = buffer.subarray(0, Math.min(CHUNK_BYTES, sizeBytes - offset))
      await fill(handle, chunk, offset)
      chunks.push(blockIdOf(chunk))
      onBytes(chunk.length)
      offset += chunk.length
    } while (offset < sizeBytes)
    return { stats, chunks }
  })
}

/**
 * Undefined if other bytes are in the block's place.
 *
 * @throws If the file cannot be read there.
 */
export function readBlock(path: string, block: FileBlock): Promise<Uint8Array | undefined> {
  return withOpened(path, async (handle) => {
    const bytes = Buffer.allocUnsafe(block.length)
    await fill(handle, bytes, block.offset)
    return blockIdOf(bytes) === block.id ? bytes : undefined
  })
}

async function fill(handle: FileHandle, buffer: Buffer, offset: number): Promise<void> {
  for (let filled = 0; filled < buffer.length; ) {
    const { bytesRead } = await handle.read(buffer, filled, buffer.length - filled, offset + filled)
    if (bytesRead === 0) throw new ShrankError('it shrank while it was read')
    filled += bytesRead
  }
}

/**
 * Two writes within one tick of the file system's clock get the same timestamp. Reading only once
 * that tick is over means that no write can hide behind the stats that were taken.
 */
async function outwaitTimestamp(stats: BigIntStats, signal: AbortSignal): Promise<void> {
  const tickMs = stats.ctimeNs % 1_000_000_000n === 0n ? COARSE_TICK_MS : FINE_TICK_MS
  const ageMs = Date.now() - Number(stats.ctimeMs)
  if (Math.abs(ageMs) < tickMs) await sleep(tickMs - ageMs, undefined, { signal })
}

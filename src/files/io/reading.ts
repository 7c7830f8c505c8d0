import { type BigIntStats, readlinkSync } from 'node:fs'
import { readdir, realpath, statfs } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { type BlockId, blockIdOf, type FileBlock } from '../../content/unixfs/block.js'
import { CHUNK_BYTES } from '../../content/unixfs/file-layout.js'
import { expectRereading, isStillBlock } from '../../content/unixfs/rereading.js'
import { type Calls, callsFor, type OpenFile, POOLED } from './disk.js'
import { RestlessError, UnshareableError } from './faults.js'
import { coarseTickMs, isSameState } from './stamps.js'
import { type Listed, listedAs } from './walk.js'

// Every `path` here is absolute, and had no symbolic link in it when the folder was located.

const IS_LINUX = process.platform === 'linux'
const HASH_ATTEMPTS = 4
const FINE_TICK_MS = 20
/** Linux writes a changed page back after half a minute, or ten when it is told to save power. */
const WRITTEN_BACK_AFTER_MS = 600_000
/** From this size, flushing a file now costs less than reading it a second time. */
const FLUSH_FROM_BYTES = 16 * CHUNK_BYTES
/** The magic numbers of tmpfs and ramfs. */
const MEMORY_FILE_SYSTEMS = [0x01021994, 0x858458f6]

/** `pinnedPath` names what was opened. On Linux it does so whatever is renamed meanwhile. */
async function withOpened<Result>(
  path: string,
  use: (handle: OpenFile, pinnedPath: string) => Promise<Result>,
  calls = POOLED,
): Promise<Result> {
  const handle = await calls.open(path)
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

/**
 * Each name, with the way to read it. Any but a regular file may be the top of another mount.
 *
 * @param known The way to read all that is there, if no other mount is.
 */
export function listDirectory(path: string, known?: Calls): Promise<Listed[]> {
  const list = async (_handle: OpenFile, pinnedPath: string): Promise<Listed[]> => {
    const calls = known ?? (await callsFor(pinnedPath))
    const entries = await readdir(pinnedPath, { withFileTypes: true, encoding: 'buffer' })
    return entries.map((entry) => listedAs(entry.name, known || entry.isFile() ? calls : POOLED))
  }
  return withOpened(path, list, known)
}

interface HashedFile {
  /** As they were before the first byte was read, so a later write makes them differ. */
  stats: BigIntStats
  chunks: BlockId[]
  /** A later write through a memory map may leave the stats as they are. */
  isProvisional: boolean
  /** False for a file that was being written, whose stats may stand for other content too. */
  isOfItsStats: boolean
}

interface HashOptions {
  signal: AbortSignal
  calls?: Calls
  /** Spend a flush on the file, so that the result is not provisional. */
  flush?: boolean
  /** Which devices keep their files in memory. It is filled in as they are met. */
  inMemory?: Map<bigint, boolean>
  onBytes(count: number): void
}

/** Reads a file through one buffer of at most a chunk. The chunks are all of one state of it. */
export async function hashFile(path: string, options: HashOptions): Promise<HashedFile> {
  for (let attempt = 1; attempt <= HASH_ATTEMPTS; attempt++) {
    const hash = async (handle: OpenFile, pinnedPath: string) => {
      const stats = await handle.stat({ bigint: true })
      if (!stats.isFile()) throw new Error('it was replaced while it was read')
      return (attempt === 1 ? hashAtRest : hashTwice)(handle, stats, options, pinnedPath)
    }
    const hashed = await withOpened(path, hash, options.calls)
    if (hashed) return hashed
  }
  throw new RestlessError('it is overwritten faster than it can be read')
}

/** Undefined if the file was written to meanwhile. */
async function hashAtRest(
  handle: OpenFile,
  stats: BigIntStats,
  options: HashOptions,
  pinnedPath: string,
): Promise<HashedFile | undefined> {
  await outwaitTimestamp(stats, options.signal)
  const isProvisional = await mayChangeUnseen(handle, pinnedPath, stats, options)
  const chunks = await hashChunks(handle, stats, options)
  if (!isSameState(stats, await handle.stat({ bigint: true }))) return undefined
  // As a file of the kernel's is. Trying again would never help.
  if (!chunks) throw new UnshareableError('it is shorter than its size says')
  return { stats, chunks, isProvisional, isOfItsStats: true }
}

/** A log may never rest. What two readings agree on was in the file at the moment between them. */
async function hashTwice(
  handle: OpenFile,
  stats: BigIntStats,
  options: HashOptions,
): Promise<HashedFile | undefined> {
  const chunks = await hashChunks(handle, stats, options)
  const again = chunks && (await hashChunks(handle, stats, options))
  const agree = chunks?.every((id, index) => id === again?.[index])
  return chunks && agree ? { stats, chunks, isProvisional: true, isOfItsStats: false } : undefined
}

/** Undefined if the file ends early, as when it is emptied to be saved anew. */
async function hashChunks(
  handle: OpenFile,
  stats: BigIntStats,
  { signal, onBytes }: HashOptions,
): Promise<BlockId[] | undefined> {
  const sizeBytes = Number(stats.size)
  const buffer = Buffer.allocUnsafe(Math.min(sizeBytes, CHUNK_BYTES))
  const chunks: BlockId[] = []
  for (let offset = 0; offset === 0 || offset < sizeBytes; offset += CHUNK_BYTES) {
    signal.throwIfAborted()
    const chunk = buffer.subarray(0, Math.min(CHUNK_BYTES, sizeBytes - offset))
    if (!(await fill(handle, chunk, offset))) return undefined
    const id = blockIdOf(chunk)
    expectRereading(id, chunk)
    chunks.push(id)
    onBytes(chunk.length)
  }
  return chunks
}

/**
 * A write through a memory map sets the file's times only if its page is clean. A page gets clean
 * when it is written back to the disk, which in a memory file system it never is.
 */
async function mayChangeUnseen(
  handle: OpenFile,
  pinnedPath: string,
  { dev, size, ctimeMs }: BigIntStats,
  { flush, inMemory = new Map() }: HashOptions,
): Promise<boolean> {
  if (!inMemory.has(dev)) {
    inMemory.set(dev, MEMORY_FILE_SYSTEMS.includes((await statfs(pinnedPath)).type))
  }
  if (inMemory.get(dev)) return true
  if (Date.now() - Number(ctimeMs) > WRITTEN_BACK_AFTER_MS) return false
  if (!flush && size < FLUSH_FROM_BYTES) return true
  return handle.datasync().then(
    () => false,
    () => true,
  )
}

/**
 * Undefined if other bytes, or none, are in the block's place.
 *
 * @throws If the file cannot be read there.
 */
export function readBlock(
  path: string,
  block: FileBlock,
  calls?: Calls,
): Promise<Buffer | undefined> {
  const read = async (handle: OpenFile): Promise<Buffer | undefined> => {
    const bytes = Buffer.allocUnsafe(block.length)
    const isWhole = await fill(handle, bytes, block.offset)
    return isWhole && isStillBlock(block.id, bytes) ? bytes : undefined
  }
  return withOpened(path, read, calls)
}

/** False if the file ends first. */
async function fill(handle: OpenFile, buffer: Buffer, offset: number): Promise<boolean> {
  for (let filled = 0; filled < buffer.length; ) {
    const { bytesRead } = await handle.read(buffer, filled, buffer.length - filled, offset + filled)
    if (bytesRead === 0) return false
    filled += bytesRead
  }
  return true
}

/**
 * Two writes within one tick of the file system's clock get the same timestamp. Reading only once
 * that tick is over means that no write can hide behind the stats that were taken.
 */
async function outwaitTimestamp(stats: BigIntStats, signal: AbortSignal): Promise<void> {
  const tickMs = coarseTickMs(stats) || FINE_TICK_MS
  const ageMs = Date.now() - Number(stats.ctimeMs)
  if (Math.abs(ageMs) < tickMs) await sleep(tickMs - ageMs, undefined, { signal })
}

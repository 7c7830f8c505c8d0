import * as fs from 'node:fs'
import { lstat, open, statfs } from 'node:fs/promises'
import { promisify } from 'node:util'
import { describeSystemError } from '../../runtime/errors.js'
import { codeOf } from './faults.js'

// For a small file, the trips to the thread pool cost several times what the calls do. So a share
// calls a local disk synchronously. A copy always does: then a block is on disk before the next is
// read from the network, and none waits in memory but the few of a `DirectWriter`.

const { O_RDONLY, O_WRONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants
/** Without O_NONBLOCK, a file that was just swapped for a named pipe would hang the open. */
export const READ_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK
/** Linux's magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, overlayfs and tmpfs. */
const LOCAL_FILE_SYSTEMS = [
  0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0x794c7630, 0x01021994,
]
const LARGEST_DIRECT_READ = 128 * 1024
const BIGINT = { bigint: true } as const
const readOnPool = promisify(fs.read)
const datasyncOnPool = promisify(fs.fdatasync)

export type Awaitable<Value> = Value | Promise<Value>

/** The part of a `FileHandle` that reading needs. */
export interface OpenFile {
  readonly fd: number
  stat(options: typeof BIGINT): Awaitable<fs.BigIntStats>
  read(into: Buffer, at: number, length: number, position: number): Awaitable<{ bytesRead: number }>
  datasync(): Promise<void>
  close(): Awaitable<void>
}

/** One way to call the file system. Neither call follows a link. */
export interface Calls {
  lstat(path: string): Awaitable<fs.BigIntStats>
  open(path: string): Awaitable<OpenFile>
}

/** On the thread pool, where a mount that hangs holds up nothing else. */
export const POOLED: Calls = {
  lstat: (path) => lstat(path, BIGINT),
  open: (path) => open(path, READ_FLAGS),
}

export const DIRECT: Calls = {
  lstat: (path) => fs.lstatSync(path, BIGINT),
  open(path) {
    const fd = fs.openSync(path, READ_FLAGS)
    return {
      fd,
      stat: () => fs.fstatSync(fd, BIGINT),
      read: (into, at, length, position) =>
        length > LARGEST_DIRECT_READ
          ? readOnPool(fd, into, at, length, position)
          : { bytesRead: fs.readSync(fd, into, at, length, position) },
      datasync: () => datasyncOnPool(fd),
      close: () => fs.closeSync(fd),
    }
  },
}

/** The cheapest safe way to read the regular files of a directory. */
export async function callsFor(directory: string): Promise<Calls> {
  if (process.platform !== 'linux') return POOLED
  return LOCAL_FILE_SYSTEMS.includes((await statfs(directory)).type) ? DIRECT : POOLED
}

export function statOf(path: string | Buffer): fs.BigIntStats | undefined {
  try {
    return fs.lstatSync(path, { bigint: true, throwIfNoEntry: false })
  } catch (error) {
    if (codeOf(error) === 'ENOTDIR') return undefined
    throw error
  }
}

/** Gives the first folder that it had to make, if any. An error's message begins with `refusal`. */
export function makeFolder(path: string, refusal: string): string | undefined {
  try {
    return fs.mkdirSync(path, { recursive: true })
  } catch (cause) {
    const reason = codeOf(cause) === 'EEXIST' ? 'it is not a folder' : describeSystemError(cause)
    throw new Error(`${refusal}: ${reason}`, { cause })
  }
}

/** Follows no link, and closes the file again. One that it makes is for its owner alone. */
export function withFile<Result>(
  path: string,
  flags: number,
  use: (file: number) => Result,
): Result {
  const file = fs.openSync(path, flags | O_NOFOLLOW, 0o600)
  try {
    return use(file)
  } finally {
    fs.closeSync(file)
  }
}

/** Fills `into`. False if the file is gone, is too short, or is not a plain file any more. */
export function readAt(path: string, offset: number, into: Uint8Array): boolean {
  try {
    const read = (file: number) => fs.readSync(file, into, 0, into.length, offset)
    return withFile(path, READ_FLAGS, read) === into.length
  } catch (error) {
    if (/^E(NOENT|NOTDIR|ISDIR|LOOP|ACCES|SPIPE|NXIO)$/.test(codeOf(error))) return false
    throw error
  }
}

/** Only the wait for the disk goes through the thread pool. */
export async function syncFile(path: string): Promise<void> {
  const file = fs.openSync(path, O_WRONLY | O_NOFOLLOW)
  await datasyncOnPool(file).finally(() => fs.closeSync(file))
}

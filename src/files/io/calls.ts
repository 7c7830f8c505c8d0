import {
  type BigIntStats,
  closeSync,
  fdatasync,
  fstatSync,
  lstatSync,
  openSync,
  read,
  readSync,
} from 'node:fs'
import { lstat, open, statfs } from 'node:fs/promises'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { promisify } from 'node:util'

/** Linux's magic numbers of ext4, XFS, Btrfs, ZFS, F2FS, overlayfs and tmpfs. */
const LOCAL_FILE_SYSTEMS = [
  0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0x794c7630, 0x01021994,
]
const LARGEST_DIRECT_READ = 128 * 1024
const LONGEST_TURN_MS = 10
const BIGINT = { bigint: true } as const

type Awaitable<Value> = Value | Promise<Value>

/** The part of a `FileHandle` that reading needs. */
export interface OpenFile {
  readonly fd: number
  stat(options: typeof BIGINT): Awaitable<BigIntStats>
  read(into: Buffer, at: number, length: number, position: number): Awaitable<{ bytesRead: number }>
  datasync(): Promise<void>
  close(): Awaitable<void>
}

/** One way to call the file system. */
export interface Calls {
  lstat(path: string): Promise<BigIntStats>
  open(path: string, flags: number): Awaitable<OpenFile>
}

/** On the thread pool, where a mount that hangs holds up nothing else. */
export const POOLED: Calls = {
  lstat: (path) => lstat(path, BIGINT),
  open: (path, flags) => open(path, flags),
}

const readOnPool = promisify(read)
const datasyncOnPool = promisify(fdatasync)
let turnEndsAtMs = 0
let nextTurnComes: Promise<void> | undefined

/** For a small file, the trips to the pool cost several times what the calls do. */
const DIRECT: Calls = {
  async lstat(path) {
    while (performance.now() > turnEndsAtMs) {
      nextTurnComes ??= nextTurn().then(() => {
        nextTurnComes = undefined
        turnEndsAtMs = performance.now() + LONGEST_TURN_MS
      })
      await nextTurnComes
    }
    return lstatSync(path, BIGINT)
  },
  open(path, flags) {
    const fd = openSync(path, flags)
    return {
      fd,
      stat: () => fstatSync(fd, BIGINT),
      read: (into, at, length, position) =>
        length > LARGEST_DIRECT_READ
          ? readOnPool(fd, into, at, length, position)
          : { bytesRead: readSync(fd, into, at, length, position) },
      datasync: () => datasyncOnPool(fd),
      close: () => closeSync(fd),
    }
  },
}

/** The cheapest safe way to read the regular files of a directory. */
export async function callsFor(directory: string): Promise<Calls> {
  if (process.platform !== 'linux') return POOLED
  return LOCAL_FILE_SYSTEMS.includes((await statfs(directory)).type) ? DIRECT : POOLED
}

import {
  type BigIntStats,
  closeSync,
  constants,
  fdatasync,
  lstatSync,
  openSync,
  readSync,
} from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { promisify } from 'node:util'

// A copy calls the file system synchronously. For small files that is several times as fast, and a
// block is on disk before the next is read from the network, so none waits in memory.

const LONGEST_TURN_MS = 20
let turnEndsAtMs = 0

/** Await it in each long loop, to let the network and the timers have their turn. */
export function breathe(signal: AbortSignal): Promise<void> | undefined {
  signal.throwIfAborted()
  if (performance.now() < turnEndsAtMs) return undefined
  return nextTurn().then(() => {
    turnEndsAtMs = performance.now() + LONGEST_TURN_MS
    signal.throwIfAborted()
  })
}

export function statOf(path: string | Buffer): BigIntStats | undefined {
  try {
    return lstatSync(path, { bigint: true, throwIfNoEntry: false })
  } catch (error) {
    if (codeOf(error) === 'ENOTDIR') return undefined
    throw error
  }
}

/** Tells the paths that lie in a folder from those that lead out of it through a symbolic link. */
export class Folders {
  readonly #top: string
  readonly #isReal = new Map<string, boolean>()

  constructor(top: string) {
    this.#top = top
  }

  /** Whether each name of `path` but the last is that of a real folder. */
  leadTo(path: string): boolean {
    const cut = path.lastIndexOf('/')
    if (cut < 0) return true
    const parent = path.slice(0, cut)
    const isReal =
      this.#isReal.get(parent) ??
      (this.leadTo(parent) && statOf(`${this.#top}/${parent}`)?.isDirectory() === true)
    this.#isReal.set(parent, isReal)
    return isReal
  }
}

/** It changes with every write to the file. */
export function stampOf({ ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return [ino, size, mtimeNs, ctimeNs].join(' ')
}

export function sizeInStamp(stamp: string): bigint {
  return BigInt(stamp.split(' ')[1])
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException).code
}

/** Fills `into`. False if the file is gone, is too short, or is not a plain file any more. */
export function readAt(path: string, offset: number, into: Uint8Array): boolean {
  let file: number | undefined
  try {
    file = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
    return readSync(file, into, 0, into.length, offset) === into.length
  } catch (error) {
    if (/^E(NOENT|NOTDIR|ISDIR|LOOP|ACCES|SPIPE|NXIO)$/.test(codeOf(error) ?? '')) return false
    throw error
  } finally {
    if (file !== undefined) closeSync(file)
  }
}

const datasync = promisify(fdatasync)

/** Only the wait for the disk goes through the thread pool. */
export async function syncFile(path: string): Promise<void> {
  const file = openSync(path, constants.O_WRONLY | constants.O_NOFOLLOW)
  await datasync(file).finally(() => closeSync(file))
}

import { hash } from 'node:crypto'
import type { BigIntStats } from 'node:fs'
import { posix } from 'node:path'
import { statOf } from './disk.js'

// A stamp names one state of one file: a write changes the ctime, which no program can set back.
// Both spellings are stored, the first by a copy and the second by a share.

export function stampOf({ ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return [ino, size, mtimeNs, ctimeNs].join(' ')
}

/** Undefined if nothing is there. */
export function stampAt(path: string): string | undefined {
  const stats = statOf(path)
  return stats && stampOf(stats)
}

/** The step of a disk's clock, if it keeps only whole seconds. Otherwise 0. */
export const coarseTickMs = ({ ctimeNs }: BigIntStats): number =>
  ctimeNs % 1_000_000_000n === 0n ? 2_000 : 0

export function sizeInStamp(stamp: string): bigint {
  return BigInt(stamp.split(' ')[1])
}

/** It covers the file's name and not its directory, so that renaming that changes no stamp. */
export function namedStampOf(path: string, stats: BigIntStats): string {
  // Without inode numbers, only the path tells two files apart.
  const name = stats.ino === 0n ? path : posix.basename(path)
  const facts = `${stats.ino}/${stats.size}/${stats.mtimeNs}/${stats.ctimeNs}/${name}`
  return hash('sha256', facts, 'buffer').toString('base64url', 0, 18)
}

/** What stays through a rename. An inode is soon used again, so its time of birth is part of it. */
export function identityOf(stats: BigIntStats | undefined): string {
  return `${stats?.ino} ${stats?.birthtimeNs}`
}

/** Whether these would give one path the same stamp. */
export function isSameState(a: BigIntStats, b: BigIntStats): boolean {
  return a.ino === b.ino && a.size === b.size && a.mtimeNs === b.mtimeNs && a.ctimeNs === b.ctimeNs
}

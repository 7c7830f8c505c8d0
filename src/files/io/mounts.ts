import { readFileSync, statSync } from 'node:fs'
import { dirname, sep } from 'node:path'

/**
 * The mounts at and below a real path, as Linux lists them: each one's id, by its mount point. A bind
 * mount has the device of its parent, so only that list shows it. Elsewhere there is no such list.
 */
export function mountsWithin(folder: string): Map<string, string> | undefined {
  if (process.platform !== 'linux') return undefined
  const mounts = new Map<string, string>()
  for (const line of readFileSync('/proc/self/mountinfo', 'utf8').trimEnd().split('\n')) {
    const [id, , , , escaped] = line.split(' ', 5)
    const path = escaped.replace(/\\([0-7]{3})/g, (_, code) =>
      String.fromCharCode(Number(`0o${code}`)),
    )
    if (isWithin(path, folder)) mounts.set(path, id)
  }
  return mounts
}

/** @param mounts From `mountsWithin`, for a folder that holds `directory`. */
export function isMountPoint(directory: string, mounts: Map<string, string> | undefined): boolean {
  return mounts?.has(directory) ?? statSync(directory).dev !== statSync(dirname(directory)).dev
}

export function isWithin(path: string, directory: string): boolean {
  return (path + sep).startsWith(directory.endsWith(sep) ? directory : directory + sep)
}

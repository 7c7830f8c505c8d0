import { constants, readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs'
import { isShortage } from './faults.js'
import { isWithin } from './mounts.js'
import { shareThread } from './walk.js'

const { O_WRONLY, O_RDWR, O_APPEND } = constants

/** `>>` and loggers append, and `>` replaces. A database, which reads and seeks, does neither. */
export type Writer = 'appends' | 'replaces'

/**
 * The files below a real path that some process is writing from start to end, by their absolute paths.
 * Only Linux tells, and only of the processes that this one may look into.
 */
export async function writersWithin(folder: string): Promise<Map<string, Writer>> {
  const writers = new Map<string, Writer>()
  const ids = ifShown(() => readdirSync('/proc'))?.filter((name) => /^\d+$/.test(name))
  for (const id of ids ?? []) {
    for (const descriptor of ifShown(() => readdirSync(`/proc/${id}/fd`)) ?? []) {
      await shareThread()
      const path = ifShown(() => readlinkSync(`/proc/${id}/fd/${descriptor}`))
      if (path === undefined || !isWithin(path, folder)) continue
      const writer = ifShown(() => writerAt(id, descriptor))
      if (writer && writers.get(path) !== 'replaces') writers.set(path, writer)
    }
  }
  return writers
}

function writerAt(id: string, descriptor: string): Writer | undefined {
  const info = readFileSync(`/proc/${id}/fdinfo/${descriptor}`, 'utf8')
  const [, position, octal] = info.match(/^pos:\s*(\d+)\s+flags:\s*(\d+)/) ?? []
  const flags = Number.parseInt(octal, 8)
  if (flags & O_APPEND) return 'appends'
  // Go's `os.Create` opens for reading too.
  const isAtEnd = () => Number(position) >= statSync(`/proc/${id}/fd/${descriptor}`).size
  return flags & O_WRONLY || (flags & O_RDWR && isAtEnd()) ? 'replaces' : undefined
}

/** Undefined for what has ended meanwhile, or is another user's. */
function ifShown<Value>(read: () => Value): Value | undefined {
  try {
    return read()
  } catch (error) {
    if (isShortage(error)) throw error
    return undefined
  }
}

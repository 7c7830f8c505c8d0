import { constants, readFileSync, statSync } from 'node:fs'
import { isWithin } from './mounts.js'
import { descriptorsOf, ifShown, processIds } from './processes.js'
import { shareThread } from './walk.js'

const { O_WRONLY, O_RDWR, O_APPEND } = constants
/** They append when they resume. */
const DOWNLOADER = /^(curl|wget2?)$/

/** Of one file. */
export interface Writers {
  /** Each has opened it as `>>` and loggers do. */
  append: boolean
  /** It is the standard error of one. */
  hasErrors: boolean
}

/**
 * The files below a real path that some process is seen to write from start to end, by their absolute
 * paths. A database, which reads and seeks, is not among them.
 */
export async function writersWithin(folder: string): Promise<Map<string, Writers>> {
  const writers = new Map<string, Writers>()
  for (const id of processIds()) {
    for (const { number, target } of descriptorsOf(id)) {
      await shareThread()
      const way = isWithin(target, folder) && ifShown(() => wayOfWriting(id, number))
      if (!way) continue
      const { append = true, hasErrors = false } = writers.get(target) ?? {}
      writers.set(target, {
        append: append && way === 'appends',
        hasErrors: hasErrors || number === '2',
      })
    }
  }
  return writers
}

/** `curl URL >> feed.jsonl` was handed its file, and may write a log. */
function isDownload(id: string, descriptor: string): boolean {
  return Number(descriptor) > 2 && DOWNLOADER.test(readFileSync(`/proc/${id}/comm`, 'utf8').trim())
}

function wayOfWriting(id: string, descriptor: string): 'appends' | 'replaces' | undefined {
  const info = readFileSync(`/proc/${id}/fdinfo/${descriptor}`, 'utf8')
  const [, position, octal] = info.match(/^pos:\s*(\d+)\s+flags:\s*(\d+)/) ?? []
  const flags = Number.parseInt(octal, 8)
  if (flags & O_APPEND) return isDownload(id, descriptor) ? 'replaces' : 'appends'
  // Go's `os.Create` opens for reading too.
  const isAtEnd = () => Number(position) >= statSync(`/proc/${id}/fd/${descriptor}`).size
  return flags & O_WRONLY || (flags & O_RDWR && isAtEnd()) ? 'replaces' : undefined
}

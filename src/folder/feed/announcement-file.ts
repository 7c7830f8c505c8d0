import { readFile } from 'node:fs/promises'
import writeFileAtomic from 'write-file-atomic'
import { describeError } from '../../common/errors.js'
import { type Announcement, toAnnouncement } from './announcement.js'

const FORMAT = 1

/**
 * Undefined if there is no such file.
 *
 * @throws if the file is damaged or newer. Starting afresh could let a version go back.
 */
export async function loadAnnouncement(path: string): Promise<Announcement | undefined> {
  try {
    const saved = JSON.parse(await readFile(path, 'utf8'))
    if (saved.format > FORMAT) throw new Error('a newer softstate wrote it')
    if (saved.format !== FORMAT) throw new Error('it names no format')
    return toAnnouncement(saved)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined
    throw new Error(`cannot read ${path}: ${describeError(error)}`, { cause: error })
  }
}

/** Synced and renamed into place, so a kill leaves the old announcement or the new one. */
export async function saveAnnouncement(path: string, announcement: Announcement): Promise<void> {
  try {
    await writeFileAtomic(path, `${JSON.stringify({ format: FORMAT, ...announcement })}\n`)
  } catch (error) {
    throw new Error(`cannot write ${path}: ${describeError(error)}`, { cause: error })
  }
}

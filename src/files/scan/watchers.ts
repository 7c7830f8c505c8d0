import { type FSWatcher, watch } from 'node:fs'
import { basename } from 'node:path'
import { codeOf } from '../io/faults.js'
import { joinPath } from '../io/walk.js'
import { IGNORE_FILE } from './ignore-files.js'
import type { Selection } from './selection.js'

interface WatcherEvents {
  /** `path` is undefined for something that is not shared. */
  onEvent(path: string | undefined): void
  onFault(error: unknown): void
}

/** One watcher for each directory and none for files, since the system allows only so many. */
export class Watchers {
  readonly #watchers = new Map<string, FSWatcher>()
  readonly #selection: Selection
  readonly #events: WatcherEvents

  constructor(selection: Selection, events: WatcherEvents) {
    this.#selection = selection
    this.#events = events
  }

  /** Always starts anew: a watcher dies silently when its directory is deleted and made again. */
  watch(directory: string): void {
    const { onEvent, onFault } = this.#events
    try {
      const watcher = watch(this.#selection.absolute(directory), (_type, name) => {
        // No parent reports that the folder itself was replaced. It does so, under its own name.
        const mayBeReplaced = directory === '' && name === basename(this.#selection.folder)
        if (!name || mayBeReplaced || name === IGNORE_FILE) return onEvent(directory)
        const path = joinPath(directory, name)
        onEvent(this.#selection.includes(path) ? path : undefined)
      })
      watcher.on('error', () => onEvent(directory))
      this.#watchers.get(directory)?.close()
      this.#watchers.set(directory, watcher)
    } catch (error) {
      // A directory that is gone or unreadable is the scan's to report.
      if (!['ENOENT', 'ENOTDIR', 'EACCES'].includes(codeOf(error))) onFault(error)
    }
  }

  keepOnly(isWanted: (directory: string) => boolean): void {
    for (const [directory, watcher] of this.#watchers) {
      if (isWanted(directory)) continue
      watcher.close()
      this.#watchers.delete(directory)
    }
  }

  close(): void {
    this.keepOnly(() => false)
  }
}

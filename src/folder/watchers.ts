import { type FSWatcher, watch } from 'node:fs'
import type { Selection } from './selection.js'
import { childPath } from './tree.js'

export interface WatcherEvents {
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
        const path = name ? childPath(directory, name) : directory
        onEvent(!name || this.#selection.includes(path) ? path : undefined)
      })
      watcher.on('error', () => onEvent(directory))
      this.#watchers.get(directory)?.close()
      this.#watchers.set(directory, watcher)
    } catch (error) {
      // A directory that is gone or unreadable is the scan's to report.
      const { code = '' } = error as NodeJS.ErrnoException
      if (!['ENOENT', 'ENOTDIR', 'EACCES'].includes(code)) onFault(error)
    }
  }

  forget(directory: string): void {
    this.#watchers.get(directory)?.close()
    this.#watchers.delete(directory)
  }

  close(): void {
    for (const directory of this.#watchers.keys()) this.forget(directory)
  }
}

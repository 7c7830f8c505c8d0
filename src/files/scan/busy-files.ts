const FORGOTTEN_AFTER_MS = 120_000
const MOST_FILES = 100

/** The files that readers cannot fetch, since each state is overwritten before it is asked for. */
export class BusyFiles {
  readonly #missed = new Map<string, { stamp: string; atMs: number; isBusy: boolean }>()

  get paths(): string[] {
    this.#forgetOld()
    return [...this.#missed].filter(([, { isBusy }]) => isBusy).map(([path]) => path)
  }

  /** A reader came too late for the state `stamp`. Once is any edit. True if the file is busy from now on. */
  noteMiss(path: string, stamp: string): boolean {
    this.#forgetOld()
    const last = this.#missed.get(path)
    if (!last && this.#missed.size >= MOST_FILES) return false
    const isBusy = last !== undefined && (last.isBusy || last.stamp !== stamp)
    this.#missed.set(path, { stamp, atMs: performance.now(), isBusy })
    return isBusy && !last.isBusy
  }

  #forgetOld(): void {
    for (const [path, { atMs }] of this.#missed) {
      if (performance.now() - atMs > FORGOTTEN_AFTER_MS) this.#missed.delete(path)
    }
  }
}

/** One write at a time that goes on while the next records are read and looked up. */
export class Background {
  readonly #failure = new AbortController()
  #task: Promise<void> | undefined

  /** Aborts with a write's error, so that a run that is waiting for input learns of it. */
  get failed(): AbortSignal {
    return this.#failure.signal
  }

  /** Only once the one before has finished. */
  start(task: Promise<void>): void {
    this.#task = task
    task.catch((error) => this.#failure.abort(error))
  }

  /** @throws What the latest write threw. */
  async finished(): Promise<void> {
    await this.#task
  }
}

/** What has to be undone, last first. `AsyncDisposableStack` does this from Node 24 on. */
export class Cleanups {
  readonly #steps: Array<() => unknown> = []

  defer(step: () => unknown): void {
    this.#steps.push(step)
  }

  /** Runs each step once. A failure stops no other step, and the first is thrown at the end. */
  async run(): Promise<void> {
    const failures: unknown[] = []
    for (let step = this.#steps.pop(); step !== undefined; step = this.#steps.pop()) {
      try {
        await step()
      } catch (error) {
        failures.push(error)
      }
    }
    if (failures.length > 0) throw failures[0]
  }
}

/** Runs `work`, and then what it deferred. A failure of the work outranks one of the clean-up. */
export async function withCleanups<Result>(
  work: (cleanups: Cleanups) => Promise<Result>,
): Promise<Result> {
  const cleanups = new Cleanups()
  const result = await work(cleanups).catch(async (error) => {
    await cleanups.run().catch(() => {})
    throw error
  })
  await cleanups.run()
  return result
}

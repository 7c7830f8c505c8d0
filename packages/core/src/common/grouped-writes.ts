/**
 * Runs one write at a time. The items that arrive while one is under way go out together in the
 * next, so the busier the store, the fewer writes each item costs.
 */
export class GroupedWrites<Item> {
  readonly #write: (items: Item[]) => Promise<void>
  #waiting: { items: Item[]; written: Promise<void> } | undefined
  #lastTurn: Promise<unknown> = Promise.resolve()

  /** `write` gets the items in the order they came. Its failure fails those items only. */
  constructor(write: (items: Item[]) => Promise<void>) {
    this.#write = write
  }

  /** Settles as the write that takes the item does. */
  add(item: Item): Promise<void> {
    if (this.#waiting === undefined) {
      const items: Item[] = []
      const written = this.inTurn(() => {
        this.#waiting = undefined
        return this.#write(items)
      })
      this.#waiting = { items, written }
    }
    this.#waiting.items.push(item)
    return this.#waiting.written
  }

  /** Runs other work on the store, after the writes asked for so far and alongside none. */
  inTurn<Result>(task: () => Result | Promise<Result>): Promise<Result> {
    const turn = this.#lastTurn.then(task)
    this.#lastTurn = turn.catch(() => {})
    return turn
  }

  /** Resolves when everything asked for so far has been done, or has failed. */
  async settled(): Promise<void> {
    await this.#lastTurn
  }
}

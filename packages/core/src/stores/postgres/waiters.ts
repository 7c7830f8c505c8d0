interface Link<Item> {
  item: Item
  previous: Link<Item> | undefined
  next: Link<Item> | undefined
}

/** First in, first out, and any may leave early. A `Set` finds its first ever slower as they go. */
export class Waiters<Item> {
  readonly #links = new Map<Item, Link<Item>>()
  #first: Link<Item> | undefined
  #last: Link<Item> | undefined

  get size(): number {
    return this.#links.size
  }

  get first(): Item | undefined {
    return this.#first?.item
  }

  /** In no order. */
  all(): Iterable<Item> {
    return this.#links.keys()
  }

  addLast(item: Item): void {
    this.#insert({ item, previous: this.#last, next: undefined })
  }

  addFirst(item: Item): void {
    this.#insert({ item, previous: undefined, next: this.#first })
  }

  delete(item: Item): boolean {
    const link = this.#links.get(item)
    if (link) this.#join(link.previous, link.next)
    return this.#links.delete(item)
  }

  #insert(link: Link<Item>): void {
    this.#links.set(link.item, link)
    this.#join(link.previous, link)
    this.#join(link, link.next)
  }

  #join(previous: Link<Item> | undefined, next: Link<Item> | undefined): void {
    if (previous) previous.next = next
    else this.#first = next
    if (next) next.previous = previous
    else this.#last = previous
  }
}

/** A map whose entries last a fixed time. Writes clear out the old ones, so it needs no timer. */
export class ExpiringMap<Value> {
  readonly #entries = new Map<string, { value: Value; untilMs: number }>()
  readonly #lifetimeMs: number

  constructor(lifetimeMs: number) {
    this.#lifetimeMs = lifetimeMs
  }

  get(key: string): Value | undefined {
    const entry = this.#entries.get(key)
    return entry !== undefined && entry.untilMs > Date.now() ? entry.value : undefined
  }

  set(key: string, value: Value): void {
    const nowMs = Date.now()
    this.#entries.delete(key)
    for (const [oldest, { untilMs }] of this.#entries) {
      if (untilMs > nowMs) break
      this.#entries.delete(oldest)
    }
    this.#entries.set(key, { value, untilMs: nowMs + this.#lifetimeMs })
  }

  delete(key: string): void {
    this.#entries.delete(key)
  }
}

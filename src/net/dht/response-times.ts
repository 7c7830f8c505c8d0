const SAMPLE_SIZE = 64
const LEAST_MS = 300
/** Before any dial was timed. */
const FIRST_DIAL_MS = 1_500
/** A dial adds the handshakes of TCP, Noise and the multiplexer to the round trips of a query. */
const DIAL_FACTOR = 4

/** How long to wait for a peer before going on without it: twice what most peers have lately taken. */
export class ResponseTimes {
  readonly #recentMs = { dialled: [] as number[], connected: [] as number[] }

  add(kind: 'dialled' | 'connected', tookMs: number): void {
    if (this.#recentMs[kind].push(tookMs) > SAMPLE_SIZE) this.#recentMs[kind].shift()
  }

  /** One figure for both kinds, since a connection may be closing, or busy with records. */
  get overdueMs(): number {
    const connectedMs = upperQuartile(this.#recentMs.connected) ?? 0
    const dialledMs = upperQuartile(this.#recentMs.dialled)
    if (dialledMs === undefined) return Math.max(FIRST_DIAL_MS, 2 * DIAL_FACTOR * connectedMs)
    return Math.max(LEAST_MS, 2 * dialledMs, 2 * connectedMs)
  }
}

function upperQuartile(values: number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * 0.75)]
}

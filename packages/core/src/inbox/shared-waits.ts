import type { MessageId } from '../dedup/config.js'
import type { Call } from './call.js'
import { keyOf } from './kept-results.js'
import type { Claim } from './seen-store.js'

/** What the store said of a call's ids. */
export type Finding = Pick<Claim, 'verdicts' | 'results'>

const BUSY: Finding = { verdicts: ['busy'] }

/** The calls that wait for one id. The first asks the store, or is running its handler. */
interface Line {
  readonly places: Set<Place>
  /** How often the store was asked. */
  asks: number
  /** Whether the store has said that the id is being handled, here or elsewhere. */
  isHeld: boolean
}

/**
 * Lines up the calls that are willing to wait for the same id, so that however many repeats arrive,
 * one of them at a time costs the store a connection.
 */
export class SharedWaits {
  readonly #lines = new Map<string, Line>()

  join(id: MessageId): Place {
    const key = keyOf(id)
    const line = this.#lines.get(key) ?? { places: new Set(), asks: 0, isHeld: false }
    this.#lines.set(key, line)
    return new Place(line, () => this.#lines.delete(key))
  }
}

/** One call's place in a line. */
export class Place {
  isFirst: boolean
  readonly #line: Line
  readonly #onEmpty: () => void
  readonly #asksBefore: number
  #shared: Finding | undefined
  #wake: (() => void) | undefined

  constructor(line: Line, onEmpty: () => void) {
    this.isFirst = line.places.size === 0
    this.#line = line
    this.#onEmpty = onEmpty
    this.#asksBefore = line.asks
    line.places.add(this)
  }

  get isHeld(): boolean {
    return this.#line.isHeld
  }

  /** Resolves with the call's answer, or with nothing if it is to ask the store itself. */
  async waitForTurn(call: Call): Promise<Finding | undefined> {
    const woken = new Promise<void>((resolve) => {
      this.#wake = resolve
    })
    while (!this.isFirst && !this.#shared && call.mayWait) await call.wait(Infinity, woken)
    return this.#shared ?? (!this.isFirst && this.isHeld ? BUSY : undefined)
  }

  noteAsking(): void {
    if (this.isFirst) this.#line.asks++
  }

  noteAnswer(claim: Claim, keepsPlace: boolean): void {
    if (!this.isFirst) return
    const [verdict] = claim.verdicts
    this.#line.isHeld = verdict === 'claimed' || verdict === 'busy'
    // A claim with a signal can be lost while its handler runs, so the next call must keep asking.
    if (verdict === 'claimed' && 'signal' in claim && !keepsPlace) this.leave(undefined)
  }

  /** Passes on a duplicate's finding, and lets the first of the others ask in its turn. */
  leave(finding: Finding | undefined): void {
    const { places, asks } = this.#line
    if (!places.delete(this) || !this.isFirst) return
    for (const place of places) {
      // An answer to a question from before a call began may be stale: the id can be forgotten.
      const isAnswered = finding?.verdicts[0] === 'duplicate' && place.#asksBefore < asks
      place.#wake?.()
      if (!isAnswered) {
        place.isFirst = true
        return
      }
      place.#shared = finding
      places.delete(place)
    }
    this.#onEmpty()
  }
}

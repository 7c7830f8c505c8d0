import type { DedupeEvent } from '../../dedupe/dedupe-lines.js'
import { count, counted } from '../../runtime/words.js'
import { printNote, printWarning } from '../output.js'

const PROGRESS_INTERVAL_MS = 250
const CLEAR_LINE = '\r\x1b[K'

/** The counts of a run, shown on stderr when that is a terminal. */
export class Report {
  #read = 0
  #passed = 0
  #invalid = 0
  #firstInvalid = ''
  #isShown = false
  readonly #startedMs = performance.now()
  readonly #timer: NodeJS.Timeout | undefined

  constructor() {
    // Among records on the same screen, a line that redraws itself would garble them.
    if (!process.stderr.isTTY || process.stdout.isTTY) return
    this.#timer = setInterval(() => {
      this.#isShown = true
      process.stderr.write(CLEAR_LINE + this.#counts().slice(0, (process.stderr.columns || 80) - 1))
    }, PROGRESS_INTERVAL_MS).unref()
  }

  take(event: DedupeEvent): void {
    if (event.type === 'progress') {
      this.#read += event.read
      this.#passed += event.passed
    } else if (event.type === 'invalid') {
      if (this.#invalid++ === 0) this.#firstInvalid = event.description
    } else if (event.type === 'forgetting') {
      this.warn(
        `more than ${count(event.max)} ids: the oldest are forgotten, so their repeats will pass. Raise --max.`,
      )
    } else {
      this.warn('waiting for a record that another process has claimed')
    }
  }

  warn(line: string): void {
    this.#clearProgress()
    printWarning(line)
  }

  /** `invalidFate` says what became of the lines without an id. */
  finish(invalidFate: string): void {
    this.stop()
    if (this.#invalid > 0) {
      const lines = counted(this.#invalid, 'line')
      printWarning(`${invalidFate} ${lines} without an id, first at ${this.#firstInvalid}`)
    }
    const seconds = (performance.now() - this.#startedMs) / 1000
    if (process.stderr.isTTY) printNote(`${this.#counts()} in ${seconds.toFixed(1)} s`)
  }

  stop(): void {
    clearInterval(this.#timer)
    this.#clearProgress()
  }

  #clearProgress(): void {
    if (this.#isShown) process.stderr.write(CLEAR_LINE)
    this.#isShown = false
  }

  #counts(): string {
    const [read, passed, dropped] = [this.#read, this.#passed, this.#read - this.#passed].map(count)
    return `${read} read, ${passed} passed, ${dropped} dropped`
  }
}

import type { DedupeEvent } from '../../dedupe/dedupe-lines.js'
import { count, counted } from '../../runtime/words.js'
import { printNote, printWarning } from '../output.js'
import { ProgressLine } from '../progress-line.js'

/** The counts of a run, shown on stderr when that is a terminal. */
export class Report {
  #read = 0
  #passed = 0
  #invalid = 0
  #firstInvalid = ''
  readonly #startedMs = performance.now()
  readonly progress = new ProgressLine()

  constructor() {
    // Among records on the same screen, a line that redraws itself would garble them.
    if (process.stderr.isTTY && !process.stdout.isTTY) this.progress.start(() => this.#counts())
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
    this.progress.clear()
    printWarning(line)
  }

  /** `invalidFate` says what became of the lines without an id. */
  finish(invalidFate: string): void {
    this.progress.stop()
    if (this.#invalid > 0) {
      const lines = counted(this.#invalid, 'line')
      printWarning(`${invalidFate} ${lines} without an id, first at ${this.#firstInvalid}`)
    }
    const seconds = (performance.now() - this.#startedMs) / 1000
    if (process.stderr.isTTY) printNote(`${this.#counts()} in ${seconds.toFixed(1)} s`)
  }

  #counts(): string {
    const [read, passed, dropped] = [this.#read, this.#passed, this.#read - this.#passed].map(count)
    return `${read} read, ${passed} passed, ${dropped} dropped`
  }
}

import { printNote } from './output.js'

const TERMINAL_PERIOD_MS = 200
/** While there is nothing to show, so that an idle command seldom wakes. */
const BLANK_PERIOD_MS = 1_000
const LOG_PERIOD_MS = 10_000

/** One line on stderr that is redrawn on a terminal, and printed now and then into a log. */
export class ProgressLine {
  #timer: NodeJS.Timeout | undefined
  #isDrawn = false

  /** `describe` returns undefined while there is nothing to show. */
  start(describe: () => string | undefined): void {
    const { isTTY } = process.stderr
    let logged: string | undefined
    const draw = (): void => {
      const text = describe()
      const periodMs = text === undefined ? BLANK_PERIOD_MS : TERMINAL_PERIOD_MS
      this.#timer = setTimeout(draw, isTTY ? periodMs : LOG_PERIOD_MS)
      this.clear()
      if (text === undefined) return
      if (isTTY) process.stderr.write(text.slice(0, (process.stderr.columns || 80) - 1))
      else if (text !== logged) printNote(text)
      this.#isDrawn = isTTY
      logged = text
    }
    this.#timer = setTimeout(draw, isTTY ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)
  }

  /** Call this before anything else is printed. */
  clear(): void {
    if (!this.#isDrawn) return
    process.stderr.cursorTo(0)
    process.stderr.clearLine(0)
    this.#isDrawn = false
  }

  stop(): void {
    clearTimeout(this.#timer)
    this.clear()
  }
}

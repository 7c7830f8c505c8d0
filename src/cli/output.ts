import { withoutSecrets } from '../runtime/secret.js'

const TERMINAL_PERIOD_MS = 200
/** While there is nothing to show, so that an idle command seldom wakes. */
const BLANK_PERIOD_MS = 1_000
const LOG_PERIOD_MS = 10_000

let isProgressDrawn = false

/** Spells out control and direction characters, so that a file name cannot steer the terminal. */
function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}

/** Data, on stdout. */
export function printLine(line: string): void {
  clearProgress()
  process.stdout.write(`${printable(line)}\n`)
}

/** One JSON object a line, on stdout. */
export function printJson(value: object): void {
  printLine(JSON.stringify(value))
}

export function printEvent({ type, ...fields }: { type: string }): void {
  printJson({ event: type, ...fields })
}

/** Progress, on stderr. */
export function printNote(line: string): void {
  clearProgress()
  process.stderr.write(`${printable(line)}\n`)
}

export function printWarning(line: string): void {
  printNote(`warning: ${withoutSecrets(line)}`)
}

export function printError(line: string): void {
  printNote(`error: ${withoutSecrets(line)}`)
}

/**
 * One line on stderr that is redrawn on a terminal, and printed now and then into a log. Gives the
 * function that ends it.
 *
 * @param describe Returns undefined while there is nothing to show.
 */
export function showProgress(describe: () => string | undefined): () => void {
  const { isTTY } = process.stderr
  let logged: string | undefined
  let timer = setTimeout(draw, isTTY ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)
  function draw(): void {
    const text = describe()
    const periodMs = text === undefined ? BLANK_PERIOD_MS : TERMINAL_PERIOD_MS
    timer = setTimeout(draw, isTTY ? periodMs : LOG_PERIOD_MS)
    clearProgress()
    if (text === undefined) return
    if (isTTY) process.stderr.write(text.slice(0, (process.stderr.columns || 80) - 1))
    else if (text !== logged) printNote(text)
    isProgressDrawn = isTTY
    logged = text
  }
  return () => {
    clearTimeout(timer)
    clearProgress()
  }
}

export function clearProgress(): void {
  if (!isProgressDrawn) return
  process.stderr.cursorTo(0)
  process.stderr.clearLine(0)
  isProgressDrawn = false
}

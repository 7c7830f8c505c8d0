import { withoutSecrets } from '../runtime/secret.js'

/** Spells out control and direction characters, so that a file name cannot steer the terminal. */
function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}

/** Data, on stdout. */
export function printLine(line: string): void {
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
  process.stderr.write(`${printable(line)}\n`)
}

export function printWarning(line: string): void {
  printNote(`warning: ${withoutSecrets(line)}`)
}

export function printError(line: string): void {
  printNote(`error: ${withoutSecrets(line)}`)
}

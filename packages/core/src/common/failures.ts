// Telling of a failure that no caller is waiting for.

const MOST_ERROR_LENGTH = 2000
const QUIET_MS = 60_000

/**
 * Stands in for the listener named `option`, when the user gave none or there is none. It warns of the
 * first failure at once, and then of at most one a minute.
 */
export function warnOfFailures(
  what: string,
  option?: string,
): (error: unknown, message?: { id: unknown }) => void {
  let quietUntilMs = -Infinity
  let untold = 0
  return (error, message) => {
    if (performance.now() < quietUntilMs) return void untold++
    const which = typeof message?.id === 'string' ? ` on message ${JSON.stringify(message.id)}` : ''
    const others = untold > 0 ? ` (and ${untold} more since the last warning)` : ''
    quietUntilMs = performance.now() + QUIET_MS
    untold = 0
    const lines = [
      `${what} failed${which}${others}: ${errorText(error)}`,
      ...(`${Object(error).stack}`.match(/^ +at .*/gm) ?? []),
      ...(option ? [`Give ${option} to hear of every failure, in place of one a minute.`] : []),
    ]
    // An error may quote a message's body, which must not steer a terminal.
    const text = lines.map((line) => line.replace(/\p{Cc}/gu, ' ')).join('\n')
    const warning = new Error(text, { cause: error })
    warning.name = 'SoftstateWarning'
    // Neither ends the program: Node prints it, and a browser shows it in its console.
    if (typeof globalThis.process?.emitWarning === 'function') process.emitWarning(warning)
    else globalThis.reportError?.(warning)
  }
}

/** Text that any store can keep. It has the causes, since `fetch` gives its reason only there. */
export function errorText(error: unknown): string {
  const parts = [describe(error)]
  for (let at = error; at instanceof Error && at.cause && parts.length < 4; at = at.cause) {
    const reason = describe(at.cause)
    if (!parts.at(-1)?.endsWith(reason)) parts.push(reason)
  }
  return parts
    .join(': ')
    .slice(0, MOST_ERROR_LENGTH)
    .replace(/[\0\p{Cs}]/gu, '\ufffd')
}

function describe(error: unknown): string {
  try {
    if (error instanceof Error) return `${error.message || Object(error).code || error.name}`
    return typeof error === 'object' ? `${JSON.stringify(error)}` : String(error)
  } catch {
    return 'An error that cannot be written as text'
  }
}

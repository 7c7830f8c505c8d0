import { describeSystemError } from '../../runtime/errors.js'

export const SPECIAL_FILE = 'it is a pipe, socket or device'
export const UNMOUNTED = 'its disk is not mounted'

/** What is there can never be shared, however often it is tried. */
export class UnshareableError extends Error {}

/** What is there cannot be read for now, and so has not been deleted. */
export class UnreadableError extends Error {}

export class UnmountedError extends UnreadableError {
  override message = UNMOUNTED
}

/** No two readings of a file agree, so none can be trusted to be of one state. */
export class RestlessError extends Error {}

/** Answers about the entry itself. Any other error says nothing of what is on the disk. */
const LASTING = new Set(['ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG'])
const SHORTAGES = new Set(['EMFILE', 'ENFILE', 'ENOMEM', 'ENOBUFS', 'ERR_MEMORY_ALLOCATION_FAILED'])

export const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException).code ?? ''

/** Whether another try may succeed with nothing changed on the disk. */
export function isPassing(error: unknown): boolean {
  return !(error instanceof UnshareableError || isUnreadable(error) || LASTING.has(codeOf(error)))
}

/** A lasting fault that leaves open what the entry holds. */
export function isUnreadable(error: unknown): boolean {
  return error instanceof UnreadableError || ['EACCES', 'EPERM'].includes(codeOf(error))
}

/** A passing fault of the process or the machine, which would strike any file alike. */
export function isShortage(error: unknown): boolean {
  return SHORTAGES.has(codeOf(error))
}

/** Says why something could not be read, without repeating its path. */
export function describeFault(error: unknown, name = ''): string {
  if (codeOf(error) !== 'ENOENT') return describeSystemError(error)
  // Such a name does not survive decoding, and IPFS has no way to spell it.
  return name.includes('\uFFFD') ? 'its name is not valid UTF-8' : 'it has vanished'
}

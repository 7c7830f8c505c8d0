import { getSystemErrorMap } from 'node:util'

export function describeError(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

/** The system's words for a failed call, without its path, such as `permission denied`. */
export function describeSystemError(error: unknown): string {
  const { errno = 0 } = error as NodeJS.ErrnoException
  return getSystemErrorMap().get(errno)?.[1] ?? describeError(error)
}

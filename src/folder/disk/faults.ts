import { getSystemErrorMap } from 'node:util'

export const SPECIAL_FILE = 'it is a pipe, socket or device'

/** Says why something could not be read, without repeating its path. */
export function describeFault(error: unknown, name = ''): string {
  const { code, errno = 0, message } = error as NodeJS.ErrnoException
  if (code !== 'ENOENT') return getSystemErrorMap().get(errno)?.[1] ?? message
  // Such a name does not survive decoding, and IPFS has no way to spell it.
  return name.includes('\uFFFD') ? 'its name is not valid UTF-8' : 'it has vanished'
}

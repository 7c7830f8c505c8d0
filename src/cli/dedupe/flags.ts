import { InvalidOptionsError } from '../../runtime/invalid-options.js'

export interface DedupeFlags {
  key?: string[]
  csv?: boolean
  splitJson?: boolean
  lines?: boolean
  invalid?: 'stop' | 'skip' | 'pass'
  /** `Infinity` for `none`, as is the retention. */
  max?: number
  retention?: number
  bloom?: boolean
  state?: string
  redis?: string
  namespace?: string
  acceptEviction?: boolean
}

export function checkFlags(flags: DedupeFlags): void {
  const { key, invalid, bloom, max, redis, namespace, retention, acceptEviction } = flags
  if (bloom && max === Infinity) throw new InvalidOptionsError('--bloom needs a number for --max')
  if (invalid !== undefined && key === undefined)
    throw new InvalidOptionsError('--invalid needs --key')
  if (redis === undefined) {
    if (namespace !== undefined) throw new InvalidOptionsError('--namespace needs --redis')
    if (acceptEviction) throw new InvalidOptionsError('--accept-eviction needs --redis')
    return
  }
  // Checked here and not by the parser, which would print the address with its password.
  if (!isRedisAddress(redis)) {
    throw new InvalidOptionsError(
      '--redis needs an address such as redis://localhost:6379 or redis://user:password@host:6379/0, with the password percent-encoded',
    )
  }
  if (namespace === undefined || retention === undefined) {
    throw new InvalidOptionsError('--redis needs --namespace and --retention')
  }
}

function isRedisAddress(text: string): boolean {
  try {
    const { username, password, pathname } = new URL(text)
    // It throws at a stray `%`, as the client would.
    decodeURIComponent(`${username}:${password}`)
    return /^rediss?:\/\/./.test(text) && /^(\/\d*)?$/.test(pathname)
  } catch {
    return false
  }
}

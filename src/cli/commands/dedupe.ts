import { type Command, InvalidArgumentError, Option } from 'commander'
import { parseCount, parseDuration } from '../arguments.js'
import { UsageError } from '../output.js'

export interface DedupeFlags {
  key?: string
  invalid?: 'stop' | 'skip' | 'pass'
  max: number
  retention?: number
  bloom?: boolean
  state?: string
  redis?: string
  namespace?: string
}

export function addDedupe(program: Command): void {
  program
    .command('dedupe')
    .description('Pass on only the lines or JSON records not seen before')
    .argument('[file...]', 'files to read in order; none, or -, reads standard input')
    .option(
      '--key <path>',
      'input is JSON Lines, and this field is the id (id, event.id)',
      parseText,
    )
    .addOption(
      new Option(
        '--invalid <action>',
        'for a line that is not JSON or has no usable key (default: stop)',
      ).choices(['stop', 'skip', 'pass']),
    )
    .option('--max <n>', 'how many ids to remember', parseCount, 10_000_000)
    .option(
      '--retention <duration>',
      'how long to remember an id (default: no expiry)',
      parseDuration,
    )
    .addOption(
      new Option('--bloom', 'use small, fixed memory, and drop about 1% of new lines').conflicts([
        'state',
        'redis',
      ]),
    )
    .option(
      '--state <dir>',
      'remember ids in this folder between runs (default: memory only)',
      parseText,
    )
    .addOption(
      new Option(
        '--redis <url>',
        'share the ids between machines; needs --namespace and --retention',
      ).conflicts(['state', 'max']),
    )
    .option('--namespace <name>', 'which set of ids on the Redis server to use', parseText)
    .action(async (files: string[], flags: DedupeFlags) => {
      checkFlags(flags)
      const { dedupe } = await import('../dedupe/run.js')
      await dedupe(files.length > 0 ? files : ['-'], flags)
    })
}

/** An unset shell variable must not pass for an omitted flag. */
function parseText(text: string): string {
  if (text === '') throw new InvalidArgumentError('It is empty.')
  return text
}

function checkFlags({ key, invalid, redis, namespace, retention }: DedupeFlags): void {
  if (invalid !== undefined && key === undefined) throw new UsageError('--invalid needs --key')
  if (redis === undefined) {
    if (namespace !== undefined) throw new UsageError('--namespace needs --redis')
    return
  }
  // Checked here and not by the parser, which would print the address with its password.
  if (!isRedisAddress(redis)) {
    throw new UsageError(
      '--redis needs an address such as redis://localhost:6379 or redis://user:password@host:6379/0, with the password percent-encoded',
    )
  }
  if (namespace === undefined || retention === undefined) {
    throw new UsageError('--redis needs --namespace and --retention')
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

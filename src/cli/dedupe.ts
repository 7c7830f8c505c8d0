import { type DedupeEvent, type DedupeSettings, dedupeLines } from '../dedupe/dedupe-lines.js'
import { outputTo } from '../dedupe/output.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { count, counted } from '../runtime/words.js'
import { printNote, printWarning, showProgress } from './output.js'
import { isClosedPipe, stopSignal, writeOutput } from './stop-signal.js'

const STDOUT = 1

type DedupeFlags = DedupeSettings & { csv?: true; splitJson?: true; lines?: true }

export async function runDedupe(files: string[], flags: DedupeFlags): Promise<void> {
  checkFlags(flags)
  const signal = stopSignal('finite')
  const startedMs = performance.now()
  const seen = { read: 0, passed: 0, invalid: 0, firstInvalid: '' }
  const counts = (): string =>
    `${count(seen.read)} read, ${count(seen.passed)} passed, ${count(seen.read - seen.passed)} dropped`

  function onEvent(event: DedupeEvent): void {
    if (event.type === 'progress') {
      seen.read += event.read
      seen.passed += event.passed
    } else if (event.type === 'invalid') {
      if (seen.invalid++ === 0) seen.firstInvalid = event.description
    } else {
      printWarning(
        event.type === 'forgetting'
          ? `more than ${count(event.max)} ids: the oldest are forgotten, so their repeats will pass. Raise --max.`
          : 'waiting for a record that another process has claimed',
      )
    }
  }

  // Among records on the same screen, a line that redraws itself would garble them.
  const endProgress =
    process.stderr.isTTY && !process.stdout.isTTY ? showProgress(counts) : undefined
  // The write's own callback gets the error too.
  process.stdout.on('error', () => {})
  if (flags.bloom) printWarning('with --bloom, about 1% of new lines may be dropped as repeats')
  const format = flags.csv ? 'csv' : flags.splitJson ? 'split-json' : flags.lines && 'lines'
  try {
    const output = outputTo(STDOUT, writeUntilClosed)
    const isWhole = await dedupeLines({ ...flags, files, format, output, signal, onEvent })
    if (!isWhole && !signal.aborted) return
  } catch (error) {
    throw error instanceof Error ? withRemedy(error, flags) : error
  } finally {
    endProgress?.()
  }
  if (seen.invalid > 0) {
    const lines = `${flags.invalid === 'pass' ? 'passed on' : 'skipped'} ${counted(seen.invalid, 'line')}`
    printWarning(`${lines} without an id, first at ${seen.firstInvalid}`)
  }
  const seconds = (performance.now() - startedMs) / 1000
  if (process.stderr.isTTY) printNote(`${counts()} in ${seconds.toFixed(1)} s`)
}

function checkFlags(flags: DedupeFlags): void {
  const { keys, invalid, bloom, max, redis, namespace, retentionMs, acceptEviction } = flags
  if (bloom && max === Infinity) throw new InvalidOptionsError('--bloom needs a number for --max')
  if (invalid !== undefined && keys === undefined)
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
  if (namespace === undefined || retentionMs === undefined) {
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

async function writeUntilClosed(bytes: Buffer): Promise<void> {
  try {
    await writeOutput(bytes)
  } catch (error) {
    throw isClosedPipe(error) ? new DOMException('The reader has gone', 'AbortError') : error
  }
}

/** Names the flag that gets past the error, where there is one. */
function withRemedy(error: Error, flags: DedupeFlags): Error {
  if (error.name === 'InvalidLineError') {
    error.message += '. To go on past such lines, use --invalid skip or pass.'
  } else if (error.name === 'TooManyIdsError') {
    error.message += `. ${waysToBoundMemory(flags)}`
  } else if (error.name === 'StoreUnsafeError') {
    error.message = error.message.replace('acceptEviction', '--accept-eviction')
  }
  return error
}

function waysToBoundMemory({ bloom, stateDir }: DedupeFlags): string {
  if (bloom) return 'Give --max <n> with --bloom, for a filter of n ids that forgets older ones.'
  const where = stateDir === undefined ? '' : ', without --state,'
  return `Give --max <n> to forget the oldest ids, or${where} --bloom --max <n> to hold n ids in about 2 bytes each.`
}

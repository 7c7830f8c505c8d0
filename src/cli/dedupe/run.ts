import { dedupeLines, type Memory } from '../../dedupe/dedupe-lines.js'
import type { Format } from '../../dedupe/input.js'
import { outputTo } from '../../dedupe/output.js'
import { isClosedPipe, stopSignal, writeOutput } from '../stop-signal.js'
import type { DedupeFlags } from './flags.js'
import { Report } from './report.js'

const STDOUT = 1

export async function runDedupe(files: string[], flags: DedupeFlags): Promise<void> {
  const { key: keys, invalid, max, retention: retentionMs } = flags
  const signal = stopSignal('finite')
  const report = new Report()
  // The write's own callback gets the error too.
  process.stdout.on('error', () => {})
  if (flags.bloom) report.warn('with --bloom, about 1% of new lines may be dropped as repeats')
  try {
    const isWhole = await dedupeLines({
      files,
      output: outputTo(STDOUT, writeUntilClosed),
      keys,
      format: formatOf(flags),
      invalid,
      max,
      retentionMs,
      memory: memoryOf(flags),
      signal,
      onEvent: (event) => report.take(event),
    })
    if (isWhole || signal.aborted) report.finish(invalid === 'pass' ? 'passed on' : 'skipped')
  } catch (error) {
    throw error instanceof Error ? withRemedy(error, flags) : error
  } finally {
    report.progress.stop()
  }
}

function formatOf({ csv, splitJson, lines }: DedupeFlags): Format | undefined {
  if (csv) return 'csv'
  if (splitJson) return 'split-json'
  return lines ? 'lines' : undefined
}

function memoryOf({ state, redis, namespace, acceptEviction, bloom }: DedupeFlags): Memory {
  if (state !== undefined) return { kind: 'state', folder: state }
  if (redis === undefined) return { kind: bloom ? 'bloom' : 'exact' }
  return { kind: 'redis', url: redis, namespace: namespace as string, acceptEviction }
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

function waysToBoundMemory({ bloom, state }: DedupeFlags): string {
  if (bloom) return 'Give --max <n> with --bloom, for a filter of n ids that forgets older ones.'
  const where = state === undefined ? '' : ', without --state,'
  return `Give --max <n> to forget the oldest ids, or${where} --bloom --max <n> to hold n ids in about 2 bytes each.`
}

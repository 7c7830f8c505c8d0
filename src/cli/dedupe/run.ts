import { type DedupeEvent, dedupeLines, type Memory } from '../../dedupe/dedupe-lines.js'
import type { Format } from '../../dedupe/input.js'
import { outputTo } from '../../dedupe/output.js'
import { count, counted } from '../../runtime/words.js'
import { printNote, printWarning } from '../output.js'
import { ProgressLine } from '../progress-line.js'
import { isClosedPipe, stopSignal, writeOutput } from '../stop-signal.js'
import type { DedupeFlags } from './flags.js'

const STDOUT = 1

export async function runDedupe(files: string[], flags: DedupeFlags): Promise<void> {
  const { key: keys, invalid, max, retention: retentionMs } = flags
  const signal = stopSignal('finite')
  const startedMs = performance.now()
  const progress = new ProgressLine()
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
      progress.clear()
      printWarning(
        event.type === 'forgetting'
          ? `more than ${count(event.max)} ids: the oldest are forgotten, so their repeats will pass. Raise --max.`
          : 'waiting for a record that another process has claimed',
      )
    }
  }

  // Among records on the same screen, a line that redraws itself would garble them.
  if (process.stderr.isTTY && !process.stdout.isTTY) progress.start(counts)
  // The write's own callback gets the error too.
  process.stdout.on('error', () => {})
  if (flags.bloom) printWarning('with --bloom, about 1% of new lines may be dropped as repeats')
  const reading = { files, keys, invalid, format: formatOf(flags) }
  const keeping = { max, retentionMs, memory: memoryOf(flags) }
  try {
    const output = outputTo(STDOUT, writeUntilClosed)
    const isWhole = await dedupeLines({ ...reading, ...keeping, output, signal, onEvent })
    if (!isWhole && !signal.aborted) return
  } catch (error) {
    throw error instanceof Error ? withRemedy(error, flags) : error
  } finally {
    progress.stop()
  }
  if (seen.invalid > 0) {
    const lines = `${invalid === 'pass' ? 'passed on' : 'skipped'} ${counted(seen.invalid, 'line')}`
    printWarning(`${lines} without an id, first at ${seen.firstInvalid}`)
  }
  const seconds = (performance.now() - startedMs) / 1000
  if (process.stderr.isTTY) printNote(`${counts()} in ${seconds.toFixed(1)} s`)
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

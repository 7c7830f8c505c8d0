import { totalmem } from 'node:os'
import { type Cleanups, withCleanups } from '../runtime/cleanups.js'
import { Background } from './background.js'
import { Batch } from './batch.js'
import { InvalidLineError } from './errors.js'
import type { Emit, Filter, Limits } from './filter.js'
import { lastingFilter } from './fingerprint-set.js'
import { checkInput, type Format } from './input.js'
import { JsonKey } from './json-key.js'
import { type Output, writeBehind } from './output.js'
import { type InvalidLine, RecordReader } from './records.js'
import type { RedisPlace } from './redis-filter.js'

export type DedupeEvent =
  /** Some more records were read, and the new ones among them written. */
  | { type: 'progress'; read: number; passed: number }
  /** A line without an id was skipped or passed. */
  | { type: 'invalid'; description: string }
  /** Once, when the cap first makes it forget an id. */
  | { type: 'forgetting'; max: number }
  /** Another process has held a record for a while. */
  | { type: 'waiting' }

/** The ids are kept in memory, unless a state folder or Redis is named. */
export interface DedupeSettings extends Partial<Limits>, Partial<RedisPlace> {
  /** The JSON fields that together are a record's id. Default: the whole line is. */
  keys?: string[]
  /** Default: CSV for a file so named, if there are no keys, and otherwise lines. */
  format?: Format
  /** What becomes of a line without an id. Default: `'stop'`. */
  invalid?: 'stop' | 'skip' | 'pass'
  bloom?: boolean
  stateDir?: string
}

interface DedupeOptions extends DedupeSettings {
  /** Read in order. `-` is standard input. */
  files: string[]
  output: Output
  signal?: AbortSignal
  onEvent?(event: DedupeEvent): void
}

/**
 * Writes the first copy of each record. Resolves, with the state saved, to whether the input was
 * read to its end: the signal ends a run early, and so does a write that rejects with `AbortError`.
 *
 * @throws `InvalidOptionsError` before any effect; `InvalidLineError` and `TooManyIdsError` once the
 * records before have been written; and what the input, the output or the store threw.
 */
export async function dedupeLines(options: DedupeOptions): Promise<boolean> {
  const batch = new Batch(isStored(options) ? 'stored' : 'fingerprinted')
  const key = options.keys?.length ? new JsonKey(batch, options.keys) : undefined
  for (const file of options.files) await checkInput(file, options.output.stats)
  return withCleanups(async (cleanups) => {
    // For the ids if they are stored, and otherwise for the records.
    const background = new Background()
    try {
      const filter = await openFilter(options, key?.paths ?? [], background, cleanups)
      await passRecords(options, batch, key, filter, background).finally(() =>
        background.finished(),
      )
      return true
    } catch (error) {
      if ((error as Error)?.name === 'AbortError' || error === options.signal?.reason) return false
      throw error
    }
  })
}

async function passRecords(
  options: DedupeOptions,
  batch: Batch,
  key: JsonKey | undefined,
  filter: Filter,
  background: Background,
): Promise<void> {
  const { files, output, invalid = 'stop', onEvent } = options
  const signal = AbortSignal.any([background.failed, ...(options.signal ? [options.signal] : [])])
  // An id may be stored only once its record is out.
  const send = isStored(options)
    ? (bytes: Buffer) => output.write(bytes)
    : writeBehind(output, background)
  // A run that was cut off may have left part of a record, which this one writes again, whole.
  let needsNewline = isStored(options) && output.isMidLine()

  async function write(bytes: Buffer): Promise<void> {
    if (bytes.length === 0) return
    if (needsNewline) await send(Buffer.from('\n'))
    needsNewline = false
    await send(bytes)
  }

  const emit: Emit = async (batch, from, to) => {
    const { bytes, count } = batch.gatherFresh(from, to)
    await write(bytes)
    onEvent?.({ type: 'progress', read: to - from, passed: count })
  }

  async function passInvalid({ description, bytes }: InvalidLine): Promise<void> {
    if (invalid === 'stop') throw new InvalidLineError(description)
    if (invalid === 'pass') await write(bytes)
    onEvent?.({ type: 'invalid', description })
  }

  let exceededCap: number | undefined
  function reportForgetting(): void {
    if (exceededCap !== undefined) return
    exceededCap = filter.exceededCap?.()
    if (exceededCap !== undefined) onEvent?.({ type: 'forgetting', max: exceededCap })
  }

  reportForgetting()
  for (const file of files) {
    for await (const item of new RecordReader(file, batch, key, options.format).read(signal)) {
      signal.throwIfAborted()
      await (item instanceof Batch ? filter.pass(item, emit, signal) : passInvalid(item))
      reportForgetting()
    }
  }
}

/** Half, since a table that grows holds its old arrays and its new ones for a moment. */
function defaultMaxMemoryBytes(): number {
  return Math.floor(Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2)
}

function isStored({ stateDir, redis }: DedupeSettings): boolean {
  return stateDir !== undefined || redis !== undefined
}

/** A filter's modules can take longer to load than a short run takes, so only the one in use is loaded. */
async function openFilter(
  options: DedupeOptions,
  keys: string[],
  background: Background,
  cleanups: Cleanups,
): Promise<Filter> {
  const { bloom, stateDir: folder, redis, signal, onEvent } = options
  const { max, retentionMs, maxMemoryBytes = defaultMaxMemoryBytes() } = options
  const limits = { max, retentionMs, maxMemoryBytes }
  if (folder !== undefined) {
    const { stateFilter } = await import('./state-filter.js')
    return stateFilter({ folder, keys, limits, background, signal }, cleanups)
  }
  if (redis !== undefined) {
    const { redisFilter } = await import('./redis-filter.js')
    return redisFilter(options as RedisPlace, keys, cleanups, () => onEvent?.({ type: 'waiting' }))
  }
  const mayForget = (max ?? Infinity) < Infinity || (retentionMs ?? Infinity) < Infinity
  if (!bloom && !mayForget) return lastingFilter(maxMemoryBytes)
  const { bloomFilter, exactFilter } = await import('./forgetting-filters.js')
  return bloom ? bloomFilter(limits) : exactFilter(limits)
}

import type { DeduplicatorConfig } from '@softstate/core'
import { Batch } from '../../lines/batch.js'
import { type Emit, type Filter, memoryFilter } from '../../lines/filter.js'
import { checkReadable } from '../../lines/input.js'
import { JsonKey } from '../../lines/json-key.js'
import { type InvalidLine, RecordReader } from '../../lines/records.js'
import type { DedupeFlags } from '../commands/dedupe.js'
import { stopSignal } from '../stop-signal.js'
import { Report, withCommas } from './report.js'
import { ClosedPipeError, openStdout } from './stdout.js'

export async function dedupe(files: string[], flags: DedupeFlags): Promise<void> {
  const key = flags.key === undefined ? undefined : new JsonKey(flags.key)
  for (const file of files) await checkReadable(file)
  const report = new Report()
  const filter = await openFilter(flags, report).catch((error) => {
    report.stop()
    throw error
  })
  const signal = stopSignal('finite')
  const write = openStdout()

  const emit: Emit = async (batch, from, to) => {
    const { bytes, count } = batch.gatherFresh(from, to)
    await write(bytes)
    report.read += to - from
    report.passed += count
  }

  async function passInvalid({ description, bytes }: InvalidLine): Promise<void> {
    if ((flags.invalid ?? 'stop') === 'stop') {
      throw new Error(`${description}. To go on past such lines, use --invalid skip or pass.`)
    }
    if (flags.invalid === 'pass') await write(bytes)
    report.countInvalid(description)
  }

  let hasWarned = false
  function warnIfForgetting(): void {
    if (hasWarned || !filter.hasForgotten()) return
    hasWarned = true
    report.warn(
      `more than ${withCommas(flags.max)} ids: the oldest are forgotten, so their repeats will pass. Raise --max.`,
    )
  }

  try {
    if (flags.bloom) report.warn('with --bloom, about 1% of new lines may be dropped as repeats')
    warnIfForgetting()
    for (const file of files) {
      for await (const item of new RecordReader(file, key).read(signal)) {
        signal.throwIfAborted()
        await (item instanceof Batch ? filter.pass(item, emit, signal) : passInvalid(item))
        warnIfForgetting()
      }
    }
  } catch (error) {
    if (error instanceof ClosedPipeError) return
    if (!signal.aborted || (error as Error).name !== 'AbortError') throw error
  } finally {
    report.stop()
    await filter.close()
  }
  report.finish(flags.invalid === 'pass' ? 'passed on' : 'skipped')
}

/** A store's modules take longer to load than a short run takes, so only the one in use is loaded. */
async function openFilter(flags: DedupeFlags, report: Report): Promise<Filter> {
  const config: DeduplicatorConfig = {
    mode: flags.bloom ? 'bloom' : 'exact',
    maxTrackedMessages: flags.max,
    retentionMs: flags.retention ?? Infinity,
  }
  if (flags.state !== undefined) {
    const { stateFilter } = await import('../../lines/state-filter.js')
    return stateFilter(flags.state, config, flags)
  }
  if (flags.redis !== undefined) {
    const { redisFilter } = await import('../../lines/redis-filter.js')
    return redisFilter(flags.redis, flags.namespace as string, config, () =>
      report.warn('waiting for a record that another process has claimed'),
    )
  }
  return memoryFilter(config)
}

import { count, counted, duration, size } from '../common/words.js'
import type { FetchProgress } from '../folder/index.js'

const STALL_SHOWN_MS = 3_000

export function describeProgress(progress: FetchProgress): string {
  const { files, wholeFiles, bytes, writtenBytes, remainingMs, holders, stalledMs } = progress
  const from = holders === 0 ? 'looking for holders' : `from ${counted(holders, 'holder')}`
  const pace =
    stalledMs > STALL_SHOWN_MS
      ? `no block for ${duration(stalledMs)}`
      : `${size(progress.bytesPerSecond)}/s`
  if (!progress.isListed) return `Reading folders: ${size(progress.fetchedBytes)}, ${pace}, ${from}`
  const left = remainingMs === undefined ? '' : `, ${duration(remainingMs)} left`
  return `${size(writtenBytes)} of ${size(bytes)}, ${pace}${left}; ${count(wholeFiles)} of ${counted(files, 'file')}, ${from}`
}

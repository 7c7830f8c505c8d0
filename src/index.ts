export type { DeduplicatorConfig, MessageId, SeenId } from './dedup/config.js'
export {
  Deduplicator,
  type DeduplicatorOptions,
  type DeduplicatorStats,
} from './dedup/deduplicator.js'
export { type JitterOptions, jitterTiming } from './republish/jitter-timing.js'
export {
  type DrainOptions,
  RepublishScheduler,
  type RepublishSchedulerOptions,
} from './republish/scheduler.js'
export { type SweepOptions, sweepTiming } from './republish/sweep-timing.js'

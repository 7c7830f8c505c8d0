export { type JitterOptions, jitterTiming } from './republish/jitter-timing.js'
export {
  type DrainOptions,
  RepublishScheduler,
  type RepublishSchedulerOptions,
} from './republish/scheduler.js'
export { type SweepOptions, sweepTiming } from './republish/sweep-timing.js'

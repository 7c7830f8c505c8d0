export { type JitterOptions, jitterTiming } from './republish/jitter-timing.js'
export { type SweepOptions, sweepTiming } from './republish/sweep-timing.js'

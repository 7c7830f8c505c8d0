/**
 * The start of 2020. An earlier time is that of a clock which was never set, so once the clock is
 * later than this, an id with such a time is of unknown age and not decades old.
 */
export const EARLIEST_TRUE_MS = Date.UTC(2020, 0)

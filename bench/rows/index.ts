import type { Row } from '../row.js'
import { bloomRows } from './bloom.js'
import { exactRows } from './exact.js'
import { schedulerRows } from './scheduler.js'

/** Every contender's process loads this list, so a row imports heavy modules where it uses them. */
export const rows: Row<unknown>[] = [...exactRows, ...bloomRows, ...schedulerRows] as Row<unknown>[]

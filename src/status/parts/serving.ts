import type { ShareStatus } from '../../apps/index.js'
import { count, counted, size } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import { type Figure, figure } from '../view.js'

type Serving = ShareStatus['serving']

export function servingFigures({ readers, visits, blocks, bytes }: Serving): Figure[] {
  return [
    figure('Readers', readers, `in the last minute; ${count(visits)} since the start`),
    { label: 'Served', value: size(bytes), note: `in ${counted(blocks, 'block')}` },
  ]
}

export function servingMetrics({ readers, visits, blocks, bytes }: Serving): Metric[] {
  return [
    ['softstate_readers', readers, 'Peers that were sent a block in the last minute'],
    ['softstate_reader_visits_total', visits, 'Times that a peer became a reader'],
    ['softstate_blocks_served_total', blocks, 'Blocks sent to readers'],
    ['softstate_bytes_served_total', bytes, 'Bytes in the blocks sent to readers'],
  ]
}

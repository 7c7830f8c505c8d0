import type { ShareStatus } from '../../apps/index.js'
import { counted } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import type { Figure } from '../view.js'

type Reachability = ShareStatus['reachability']

const WORDS: Record<Reachability['kind'], [value: string, note: string]> = {
  loopback: ['Loopback', 'from this machine only'],
  lan: ['LAN', 'from the local network'],
  public: ['Public', 'from the internet'],
  punched: ['Punched', 'from the internet, through a punched hole'],
  'relay-only': ['Relay only', 'most readers get no direct path'],
  unreachable: ['No', 'nobody can connect'],
  unknown: ['Unknown', 'no peer has told'],
}

/** Such as `from the local network`. */
export function reachedFrom({ kind }: Reachability): string {
  return WORDS[kind][1]
}

export function reachabilityFigure({ kind, relays }: Reachability): Figure {
  const [value, note] = WORDS[kind]
  const via = relays.length > 0 ? `; ${counted(relays.length, 'relay')}` : ''
  return { label: 'Reachable', value, note: note + via }
}

export function reachabilityMetrics({ kind, reachable, relays, punches }: Reachability): Metric[] {
  const punched = 'Readers that came through a relay, by whether a hole was punched'
  return [
    ['softstate_reachable', reachable, "1 if strangers on the node's network can connect directly"],
    ...Object.keys(WORDS).map(
      (each): Metric => [
        'softstate_reachability',
        each === kind,
        '1 for the way in which the node is reachable',
        { kind: each },
      ],
    ),
    ['softstate_relays', relays.length, 'Relays whose addresses the node announces'],
    ['softstate_punches_total', punches.succeeded, punched, { outcome: 'succeeded' }],
    ['softstate_punches_total', punches.failed, punched, { outcome: 'failed' }],
  ]
}

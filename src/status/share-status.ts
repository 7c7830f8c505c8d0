import type { CID } from 'multiformats/cid'
import { counted, dueIn } from '../common/words.js'
import type { BlockStatus, Share } from '../folder/index.js'
import type { CidReport, StatusSource } from './report.js'
import { shareVerdict } from './verdict.js'

const FORECAST_SLICES = 60

export function shareSource(share: Share): StatusSource {
  return {
    totals() {
      const { recordsAccepted, recordsFailed } = share.status().republisher
      return { succeeded: recordsAccepted, failed: recordsFailed }
    },
    report(instance) {
      const status = share.status()
      const forecast = share.forecast(FORECAST_SLICES)
      return { verdict: shareVerdict(status), command: 'share', ...status, forecast, ...instance }
    },
    inspect(cid: CID): CidReport {
      const block = share.inspect(cid)
      const summary = block === undefined ? 'Not part of the shared folder.' : summarise(block)
      return { cid: cid.toString(), held: block !== undefined, ...block, summary }
    },
  }
}

function summarise({ announced, inFlight, dueAtMs, failures = 0 }: BlockStatus): string {
  if (dueAtMs === undefined) return 'Held, and not scheduled yet.'
  const state = announced ? 'Announced.' : 'Not announced yet.'
  const tries = failures > 0 ? ` No peer accepted it in ${counted(failures, 'try', 'tries')}.` : ''
  const next = inFlight ? 'Being sent now.' : `Due ${dueIn(dueAtMs - Date.now())}.`
  return `${state}${tries} ${next}`
}

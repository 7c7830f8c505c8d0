import type { CID } from 'multiformats/cid'
import { parseCid } from '../common/parse-cid.js'
import type { CidReport, FollowState, VersionState } from './report.js'
import { type StatusServer, type StatusServerInit, serveStatus } from './server.js'
import { followVerdict } from './verdict.js'

const SUMMARIES: Record<VersionState, string> = {
  unknown: 'The latest root as of the last run. It has not been heard again yet.',
  waiting: 'The latest root. It is not handled yet.',
  handled: 'The latest root. It has been handled.',
  failed: 'The latest root. Its command failed, and runs again at the next repeat.',
}

export function serveFollowStatus(
  init: StatusServerInit,
  readState: () => FollowState,
): Promise<StatusServer> {
  return serveStatus(init, {
    totals() {
      const { handled, failedRuns } = readState().versions
      return { succeeded: handled, failed: failedRuns }
    },
    report(instance) {
      const state = readState()
      return { verdict: followVerdict(state), ...state, ...instance }
    },
    inspect: (cid) => inspect(readState(), cid),
  })
}

function inspect({ versions: { latest } }: FollowState, cid: CID): CidReport {
  const held = latest !== undefined && cid.toV1().equals(parseCid(latest.root)?.toV1())
  const summary = held ? SUMMARIES[latest.state] : 'Not the latest root.'
  return { cid: cid.toString(), held, summary }
}

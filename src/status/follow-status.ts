import type { CID } from 'multiformats/cid'
import { parseCid } from '../common/parse-cid.js'
import type { VersionState } from '../folder/follow/types.js'
import type { Follower, FollowStatus } from '../folder/index.js'
import type { CidReport, StatusSource } from './report.js'
import { followVerdict } from './verdict.js'

const SUMMARIES: Record<VersionState, string> = {
  unknown: 'The latest root as of the last run. It has not been heard again yet.',
  waiting: 'The latest root. It is not handled yet.',
  handled: 'The latest root. It has been handled.',
  failed: 'The latest root. Its command failed, and runs again at the next repeat.',
}

export function followSource(follower: Follower): StatusSource {
  return {
    totals() {
      const { handled, failedRuns } = follower.status().versions
      return { succeeded: handled, failed: failedRuns }
    },
    report(instance) {
      const status = follower.status()
      return { verdict: followVerdict(status), command: 'follow', ...status, ...instance }
    },
    inspect: (cid) => inspect(follower.status(), cid),
  }
}

function inspect({ versions: { latest } }: FollowStatus, cid: CID): CidReport {
  const held = latest !== undefined && cid.toV1().equals(parseCid(latest.root)?.toV1())
  const summary = held ? SUMMARIES[latest.state] : 'Not the latest root.'
  return { cid: cid.toString(), held, summary }
}

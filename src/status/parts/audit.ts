import type { AuditStatus } from '@softstate/core'
import { bad, type Verdict } from '../../runtime/verdict.js'
import { count, counted, dueIn, duration } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import type { Figure } from '../view.js'

const REPAIRS = {
  hash: 'The missing ones are being sent again.',
  region: 'Their part of the keyspace is being sent again.',
  all: 'Every hash is being sent again.',
}

/** Such as `4 of 4 sampled hashes were found`. */
export function describeSample({ found, sampled }: Pick<AuditStatus, 'found' | 'sampled'>): string {
  return `${count(found)} of ${counted(sampled, 'sampled hash was', 'sampled hashes were')} found`
}

export function auditProblem(audit: AuditStatus | undefined): Verdict | undefined {
  if (audit?.verdict === 'unanswered') {
    return bad(
      'Not known to be findable',
      'DHT servers took the records, and none answers when it is asked for them.',
      "They are asked again. If this lasts, check this machine's network, or add another --peer.",
    )
  }
  if (audit?.verdict !== 'missing') return undefined
  const { repairing, repairAtMs } = audit
  const sample = `${describeSample(audit)}.`
  if (repairAtMs !== undefined) {
    return bad(
      'Not all findable: servers drop the records',
      `${sample} Earlier repairs did not last.`,
      `Check that the DHT servers have room for records, or add another --peer. The next repair is due ${dueIn(repairAtMs - Date.now())}.`,
    )
  }
  return bad(
    'Not all findable: records were lost',
    `DHT servers have lost records, as they may at a restart. ${sample}`,
    `Wait for the repair. ${REPAIRS[repairing ?? 'hash']}`,
  )
}

export function auditFigure(audit: AuditStatus | undefined): Figure {
  const label = 'Sample found'
  if (audit?.atMs === undefined) return { label, value: '–', note: 'not checked yet' }
  const { found, sampled, thin, atMs } = audit
  const thinly = thin > 0 ? `; ${count(thin)} at few servers` : ''
  return {
    label,
    value: `${count(found)} of ${count(sampled)}`,
    note: `checked ${duration(Date.now() - atMs)} ago${thinly}`,
    fraction: found / Math.max(sampled, 1),
  }
}

export function auditMetrics(audit: AuditStatus | undefined): Metric[] {
  const atSeconds = audit?.atMs && audit.atMs / 1000
  return [
    ['softstate_audit_sampled', audit?.sampled, 'Hashes in the last sample'],
    ['softstate_audit_found', audit?.found, 'Sampled hashes that a DHT server had'],
    ['softstate_audit_thin', audit?.thin, 'Found, but at no more than half of their servers'],
    ['softstate_audit_timestamp_seconds', atSeconds, 'When servers last answered an audit'],
    ['softstate_repairs_total', audit?.repairs, 'Repairs that audits have started'],
  ]
}

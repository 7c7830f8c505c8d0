import { posix } from 'node:path'
import type { Share, ShareStatus } from '../../apps/index.js'
import { shareVerdict } from '../../apps/share/verdict.js'
import { count, counted, size } from '../../runtime/words.js'
import type { CidReport, Figure, Line, Report, StatusSource, Target } from '../types.js'
import { progressFigure } from '../view.js'
import { holderSource, summariseBlock, type WithForecast, withoutFolder } from './holder.js'

const MOST_PATHS_SHOWN = 5

export type ShareReport = Report<WithForecast<ShareStatus>>

export function shareSource(share: Share): StatusSource<WithForecast<ShareStatus>> {
  return holderSource(share, {
    command: 'share',
    verdict: shareVerdict,
    progress: hashingFigure,
    details: ({ leftOut, unreadable, busy, feed }) => [
      ...faultLines('Unreadable', unreadable),
      ...faultLines('Left out', leftOut),
      ...busy.slice(0, MOST_PATHS_SHOWN).map((path): Line => ['Busy', path]),
      ['Followers', count(feed.followers)],
    ],
    metrics: ({ leftOut, feed }) => [
      ['softstate_folder_left_out', leftOut.count, 'Entries that cannot be shared'],
      ['softstate_followers', feed.followers, 'Connected peers that follow the folder'],
    ],
    inspect: (target) => inspect(share, target),
  })
}

/** Files are hashed as they are met, so the whole grows until the last is begun. */
function hashingFigure({ scan }: ShareStatus): Figure | undefined {
  if (!scan?.begunBytes) return undefined
  const { hashedBytes, begunBytes, files } = scan
  const note = `${size(hashedBytes)} of ${size(begunBytes)}; ${counted(files, 'file')} seen so far`
  return progressFigure('Hashing', hashedBytes, begunBytes, note)
}

function faultLines(label: string, { count: total, entries }: ShareStatus['leftOut']): Line[] {
  const lines = entries.slice(0, MOST_PATHS_SHOWN).map(({ path, reason }) => `${path}: ${reason}`)
  if (total > lines.length) lines.push(`and ${count(total - lines.length)} more`)
  return lines.map((line) => [label, line])
}

function inspect(share: Share, target: Target): CidReport {
  const { name, folder } = share.status()
  if (target.name !== undefined && target.name !== name) {
    return { held: false, summary: "Not this share's name." }
  }
  const path = pathInFolder(share, target, folder.path)
  const cid = path === undefined ? undefined : share.cidAt(path)
  const wanted = target.path === '' ? (target.cid ?? cid) : cid
  const block = wanted && share.inspect(wanted)
  if (block) return { cid: `${wanted}`, held: true, ...block, summary: summariseBlock(block) }
  const reason = path && share.whyLeftOut(path)
  if (reason) return { held: false, file: path, summary: `Left out: ${reason}.` }
  return { cid: wanted?.toString(), held: false, summary: 'Not part of the shared folder.' }
}

function pathInFolder(share: Share, { cid, path }: Target, folderPath: string): string | undefined {
  if (cid === undefined) return withoutFolder(share, folderPath, path)
  const start = share.inspect(cid)?.file
  return start === undefined ? undefined : posix.join(start, path)
}

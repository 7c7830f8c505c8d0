import { posix } from 'node:path'
import type { CID } from 'multiformats/cid'
import type { Share, ShareStatus } from '../../apps/index.js'
import { shareVerdict } from '../../apps/share/verdict.js'
import { count, counted, size } from '../../runtime/words.js'
import type { CidReport, Figure, Line, Report, StatusSource, Target } from '../types.js'
import { progressFigure } from '../view.js'
import { findInFolder, holderSource, summariseBlock, type WithForecast } from './holder.js'

const MOST_LEFT_OUT_SHOWN = 5

export type ShareReport = Report<WithForecast<ShareStatus>>

export function shareSource(share: Share): StatusSource<WithForecast<ShareStatus>> {
  return holderSource(share, {
    command: 'share',
    verdict: shareVerdict,
    progress: hashingFigure,
    details: ({ leftOut, feed }) => [
      ...leftOutLines(leftOut),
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

function leftOutLines({ count: total, entries }: ShareStatus['leftOut']): Line[] {
  const lines = entries
    .slice(0, MOST_LEFT_OUT_SHOWN)
    .map(({ path, reason }) => `${path}: ${reason}`)
  if (total > lines.length) lines.push(`and ${count(total - lines.length)} more`)
  return lines.map((line) => ['Left out', line])
}

function inspect(share: Share, target: Target): CidReport {
  const { name, folder, leftOut } = share.status()
  if (target.name !== undefined && target.name !== name) {
    return { held: false, summary: "Not this share's name." }
  }
  const cid = resolve(share, target, folder.path)
  const block = cid && share.inspect(cid)
  if (block) return { cid: `${cid}`, held: true, ...block, summary: summariseBlock(block) }
  const { reason } = leftOut.entries.find(({ path }) => path === target.path) ?? {}
  if (reason) return { held: false, file: target.path, summary: `Left out: ${reason}.` }
  return { cid: cid?.toString(), held: false, summary: 'Not part of the shared folder.' }
}

function resolve(share: Share, { cid, path }: Target, folderPath: string): CID | undefined {
  if (cid === undefined) return findInFolder(share, folderPath, path)
  if (path === '') return cid
  const start = share.inspect(cid)?.file
  return start === undefined ? undefined : share.cidAt(posix.join(start, path))
}

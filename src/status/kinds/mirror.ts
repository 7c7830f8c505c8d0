import { CID } from 'multiformats/cid'
import type { Mirror, MirrorStatus } from '../../apps/index.js'
import { mirrorVerdict } from '../../apps/mirror/verdict.js'
import { describeMissing, describeProgress } from '../../files/sync/progress.js'
import { counted, size } from '../../runtime/words.js'
import type { CidReport, Figure, StatusSource, Table, Target } from '../types.js'
import { progressFigure } from '../view.js'
import {
  describeOrigin,
  holderSource,
  summariseBlock,
  type WithForecast,
  withoutFolder,
} from './holder.js'

export function mirrorSource(mirror: Mirror): StatusSource<WithForecast<MirrorStatus>> {
  return holderSource(mirror, {
    command: 'mirror',
    verdict: mirrorVerdict,
    progress: updateFigure,
    figures({ update }) {
      const note = `${counted(update.versionsMirrored, 'version')} put in place`
      return [{ label: 'Fetched', value: size(update.fetchedBytes), note }]
    },
    tables: (status) => [setAsideTable(status)],
    details: ({ source, folder, update, naming }) => [
      ['Source', source],
      ['Origin', naming && describeOrigin(naming)],
      ['Newest root', update.latest === folder.root ? undefined : update.latest],
      ['Held back', update.heldBack && describeMissing(update.heldBack, source, false)],
    ],
    metrics: ({ update, naming }) => [
      ['softstate_in_step', update.state === 'in-step', '1 if the folder holds the newest version'],
      ['softstate_versions_mirrored_total', update.versionsMirrored, 'Versions put in place'],
      ['softstate_failed_runs_total', update.run?.failedRuns, 'Runs of the command that failed'],
      ['softstate_set_aside_total', update.setAside, 'Local changes that were set aside'],
      ['softstate_blocks_fetched_total', update.fetchedBlocks, 'Verified blocks from the network'],
      ['softstate_bytes_fetched_total', update.fetchedBytes, 'Bytes in those blocks'],
      ['softstate_files_missing', update.missing?.count ?? 0, 'Entries that no holder sends'],
      ['softstate_name_expiry_timestamp_seconds', naming?.expiresAtMs, 'When the record expires'],
    ],
    inspect: (target) => inspect(mirror, target),
  })
}

function updateFigure({ update: { progress } }: MirrorStatus): Figure | undefined {
  if (progress === undefined) return undefined
  const done = progress.isListed ? progress.writtenBytes : 0
  return progressFigure('Updating', done, progress.bytes, describeProgress(progress))
}

function setAsideTable({ update }: MirrorStatus): Table {
  return {
    title: 'Set aside',
    columns: ['Local change', 'Now at'],
    rows: update.setAsideFiles.map(({ path, to }) => [{ value: path }, { value: to }]),
    note: 'The newest hundred at most. Each is listed until you delete it.',
  }
}

function inspect(mirror: Mirror, target: Target): CidReport {
  const status = mirror.status()
  if (target.name !== undefined && target.name !== status.name) {
    return { held: false, summary: 'Not the name that is mirrored.' }
  }
  const isBlock = target.cid !== undefined && target.path === ''
  const path = isBlock ? undefined : pathInFolder(mirror, target, status)
  const cid = path === undefined ? undefined : mirror.cidAt(path)
  const wanted = isBlock ? target.cid : cid
  const block = wanted && mirror.inspect(wanted)
  if (block === undefined) {
    const isElsewhere = !isBlock && path === undefined
    const summary = isElsewhere
      ? 'That path does not lead from the mirrored root into the folder.'
      : 'Not held by this mirror.'
    return { cid: wanted?.toString(), held: false, summary }
  }
  const file = block.file ?? (path === '' ? './' : path)
  return { cid: `${wanted}`, held: true, ...block, file, summary: summariseBlock(block) }
}

/** A path after the name or the root starts above the folder, if only a part is mirrored. */
function pathInFolder(
  mirror: Mirror,
  { cid, name, path }: Target,
  { source, folder }: MirrorStatus,
): string | undefined {
  if (cid === undefined && name === undefined) return withoutFolder(mirror, folder.path, path)
  if (cid && !(folder.root && cid.toV1().equals(CID.parse(folder.root).toV1()))) return undefined
  const part = source.split('/').slice(3).join('/')
  if (part === '') return path
  return `${path}/`.startsWith(`${part}/`) ? path.slice(part.length + 1) : undefined
}

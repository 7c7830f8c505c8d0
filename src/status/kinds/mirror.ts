import type { Mirror, MirrorStatus } from '../../apps/index.js'
import { mirrorVerdict } from '../../apps/mirror/verdict.js'
import { counted, size } from '../../runtime/words.js'
import type { CidReport, StatusSource, Target } from '../types.js'
import { holderSource, summariseBlock, type WithForecast } from './holder.js'

export function mirrorSource(mirror: Mirror): StatusSource<WithForecast<MirrorStatus>> {
  return holderSource(mirror, {
    command: 'mirror',
    verdict: mirrorVerdict,
    figures({ update }) {
      const note = `${counted(update.versionsMirrored, 'version')} put in place`
      return [{ label: 'Fetched', value: size(update.fetchedBytes), note }]
    },
    details: ({ source, folder, update }) => [
      ['Source', source],
      ['Newest root', update.latest === folder.root ? undefined : update.latest],
      ['Set aside', update.setAside === 0 ? undefined : counted(update.setAside, 'local change')],
    ],
    metrics: ({ update, naming }) => [
      ['softstate_in_step', update.state === 'in-step', '1 if the folder holds the newest version'],
      ['softstate_versions_mirrored_total', update.versionsMirrored, 'Versions put in place'],
      ['softstate_set_aside_total', update.setAside, 'Local changes that were set aside'],
      ['softstate_blocks_fetched_total', update.fetchedBlocks, 'Verified blocks from the network'],
      ['softstate_bytes_fetched_total', update.fetchedBytes, 'Bytes in those blocks'],
      ['softstate_files_missing', update.missing?.count ?? 0, 'Entries that no holder sends'],
      ['softstate_name_expiry_timestamp_seconds', naming?.expiresAtMs, 'When the record expires'],
    ],
    inspect: (target) => inspect(mirror, target),
  })
}

function inspect(mirror: Mirror, { cid, path }: Target): CidReport {
  if (cid === undefined || path !== '')
    return { held: false, summary: 'A mirror looks up CIDs only, with no path.' }
  const block = mirror.inspect(cid)
  const summary = block ? summariseBlock(block) : 'Not held by this mirror.'
  return { cid: `${cid}`, held: block !== undefined, ...block, summary }
}

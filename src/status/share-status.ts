import type { Libp2p } from '@libp2p/interface'
import type { HashStatus, RepublisherStatus } from '@softstate/core'
import type { CID } from 'multiformats/cid'
import { counted, dueIn } from '../common/words.js'
import type { CidReport, ShareState } from './report.js'
import { type StatusServer, type StatusServerInit, serveStatus } from './server.js'
import { shareVerdict } from './verdict.js'

const FORECAST_SLICES = 60

interface ShareStatusInit extends StatusServerInit {
  node: Pick<Libp2p, 'peerId' | 'getMultiaddrs' | 'getPeers'>
  network: ShareState['network']
  republisher: {
    status(): RepublisherStatus
    inspect(hash: Uint8Array): HashStatus | undefined
    forecast(buckets: number): number[]
  }
  feed: { status(): ShareState['feed'] }
  folder(): { path: string; root: CID | undefined; files: number; bytes: number }
  /** The path, inside the folder, that a block belongs to. */
  fileOf(multihash: Uint8Array): string | undefined
}

export function serveShareStatus(init: ShareStatusInit): Promise<StatusServer> {
  const { node, republisher } = init
  return serveStatus(init, {
    totals() {
      const { recordsAccepted, recordsFailed } = republisher.status()
      return { succeeded: recordsAccepted, failed: recordsFailed }
    },
    report(instance) {
      const folder = init.folder()
      const state: ShareState = {
        command: 'share',
        folder: { ...folder, root: folder.root?.toString() },
        network: init.network,
        peerId: node.peerId.toString(),
        addresses: node.getMultiaddrs().map(String),
        peers: node.getPeers().length,
        republisher: republisher.status(),
        forecast: republisher.forecast(FORECAST_SLICES),
        feed: init.feed.status(),
      }
      return { verdict: shareVerdict(state), ...state, ...instance }
    },
    inspect: (cid) => inspect(init, cid),
  })
}

function inspect({ republisher, fileOf }: ShareStatusInit, cid: CID): CidReport {
  const hash = cid.multihash.bytes
  const file = fileOf(hash)
  if (file === undefined) {
    return { cid: cid.toString(), held: false, summary: 'Not part of the shared folder.' }
  }
  const status = republisher.inspect(hash)
  return {
    cid: cid.toString(),
    held: true,
    file: file || './',
    ...status,
    summary: summarise(status),
  }
}

function summarise(status: HashStatus | undefined): string {
  if (status === undefined) return 'Held, and not scheduled yet.'
  const state = status.announced ? 'Announced.' : 'Not announced yet.'
  const failures =
    status.failures > 0
      ? ` No peer accepted it in ${counted(status.failures, 'try', 'tries')}.`
      : ''
  const next = status.inFlight ? 'Being sent now.' : `Due ${dueIn(status.dueAtMs - Date.now())}.`
  return `${state}${failures} ${next}`
}

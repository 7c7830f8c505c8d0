import { setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { isPrivate } from '@libp2p/utils'
import type { CID } from 'multiformats/cid'
import type { Reporter } from '../../cli/share/printer.js'
import { describeError } from '../../common/errors.js'
import { count, counted, size } from '../../common/words.js'
import { serveBitswap } from '../../content/bitswap/responder.js'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { isOnThisMachine } from '../../libp2p/node/addresses.js'
import {
  type DhtNode,
  isConfined,
  needsPublicAddress,
  startDhtNode,
} from '../../libp2p/node/dht-node.js'
import { joinNetwork } from '../../libp2p/node/join.js'
import { serveShareStatus } from '../../status/share-status.js'
import { openStateDatastore } from '../../stores/state-datastore.js'
import { SharedFolder } from '../disk/shared-folder.js'
import { RootPublisher } from '../feed/root-publisher.js'
import { rootFeedService } from '../feed/topic.js'
import { loadIdentity } from '../state/identity.js'
import { choosePorts } from '../state/ports.js'
import { Announcer } from './announcing.js'
import { startEmbeddedNetwork } from './embedded-network.js'
import type { SharePlan } from './plan.js'

const SECONDS_TO_CANCEL = 5

interface ShareOptions {
  reporter: Reporter
  statusPort: number | undefined
  signal: AbortSignal
}

type Defer = (step: () => unknown) => void

/** Runs until `signal` aborts, and then stops all that it started, last first. */
export async function share(plan: SharePlan, options: ShareOptions): Promise<void> {
  const ending = new AbortController()
  setMaxListeners(0, ending.signal)
  if (options.signal.aborted) return
  options.signal.addEventListener('abort', () => ending.abort())
  const steps: Array<() => unknown> = []
  try {
    await serve(plan, { ...options, signal: ending.signal }, (step) => steps.unshift(step))
  } catch (error) {
    if (!options.signal.aborted) throw error
  } finally {
    ending.abort()
    options.reporter.progress.stop()
    for (const step of steps) {
      await Promise.resolve()
        .then(step)
        .catch((error) => options.reporter.warn(`while stopping: ${describeError(error)}`))
    }
  }
}

async function serve(plan: SharePlan, options: ShareOptions, defer: Defer): Promise<void> {
  const { reporter, signal } = options
  const { note, warn } = reporter
  const { selection, stateFolder: stateDir } = plan

  // Whatever can be refused comes before the import, which may take long.
  const store = await openStateDatastore(stateDir)
  defer(() => store.close())
  const privateKey = await loadIdentity(stateDir)
  const peerId = peerIdFromPrivateKey(privateKey)
  const listen = await choosePorts(plan.listen, stateDir, warn)
  const embedded = plan.network.kind === 'embedded' ? await startEmbeddedNetwork() : undefined
  defer(() => embedded?.stop())
  const network = { ...plan.network, peers: embedded?.addresses ?? plan.network.peers }
  const services = { pubsub: rootFeedService(peerId) }
  const node = await startDhtNode(network, {
    privateKey,
    listen,
    announce: plan.announce,
    services,
  })
  defer(() => node.stop())
  const feed = await RootPublisher.open({ pubsub: node.services.pubsub, peerId, stateDir })
  defer(() => feed.stop())

  const tellFollowers = (root: CID): void => {
    feed.publish(root).catch((error) => warn(`followers were not told: ${describeError(error)}`))
  }
  const folder = new SharedFolder({
    selection,
    store,
    rescanIntervalMs: plan.rescanIntervalMs,
    onSkipped: (path, reason) => reporter.skipped(path, reason),
    onOutsideLink: (path, target) => reporter.outsideLink(path, target),
    onDanglingLink: (path, target) => reporter.danglingLink(path, target),
    onFault: (source, reason) => reporter.folderFault(source, reason),
    onChange(change) {
      announcer.update(change)
      if (!change.root) return
      reporter.changed(change.root)
      tellFollowers(change.root)
    },
  })
  defer(() => folder.stop())
  signal.addEventListener('abort', () => void folder.stop())
  await serveBitswap(node, { has: (id) => folder.blocks.has(id), read: (id) => folder.read(id) })

  const announcer = new Announcer({
    node,
    folder,
    store,
    plan,
    onEvent: (event) => reporter.republisherEvent(event),
    async onAnnounced(root, blocks) {
      reporter.announced(root, blocks, republisher.status())
      const isFound = await embedded?.finds(root, peerId).catch(() => false)
      if (isFound === undefined || signal.aborted) return
      if (isFound) reporter.confirmed()
      else warn(`a separate node looked up ${root} and did not find it`)
    },
  })
  const { republisher } = announcer
  defer(() => announcer.stop())
  const status = await serveShareStatus({
    stateDir,
    port: options.statusPort,
    node,
    republisher,
    feed,
    network: network.kind,
    folder: () => ({
      path: selection.folder,
      root: folder.root,
      files: folder.files,
      bytes: folder.bytes,
    }),
    fileOf: (multihash) => folder.pathOf(idOfMultihash(multihash)),
  })
  defer(() => status.close())

  signal.throwIfAborted()
  note(`Importing ${selection.folder}`)
  reporter.progress.start(() => describeProgress(folder, announcer))
  await folder.import()
  reporter.unusedGlobs(selection)
  if (network.kind === 'public') await sayItBecomesPublic(folder, options)
  warnIfUnreachable(node, plan, warn)

  if (embedded) await embedded.join(node)
  joinNetwork(node, network, { signal, note, warn })
  const root = folder.root as CID
  reporter.ready({
    path: selection.folder,
    root,
    files: folder.files,
    bytes: folder.bytes,
    network,
    isConfined: isConfined(network, listen),
    addresses: node.getMultiaddrs(),
    statusUrl: status.url,
  })
  tellFollowers(root)
  announcer.start()
  await folder.follow()
}

function describeProgress(folder: SharedFolder, announcer: Announcer): string | undefined {
  const { isScanning, files, hashedFiles, hashedBytes } = folder.progress
  // A rescan or a small edit is over before anyone could read the line.
  const isLong = !folder.root || hashedFiles > 500 || hashedBytes > 50e6
  if (isScanning && isLong) {
    return `Importing: ${counted(files, 'file')} seen, ${size(hashedBytes)} hashed`
  }
  if (!announcer.isBusy) return undefined
  const { announced, offline } = announcer.republisher.status()
  const text = `Announcing: ${count(announced)} of ${counted(folder.blocks.size, 'block')}`
  return offline ? `${text}; waiting for a DHT server` : text
}

async function sayItBecomesPublic(
  folder: SharedFolder,
  { reporter, signal }: ShareOptions,
): Promise<void> {
  const amount = `${counted(folder.files, 'file')} (${size(folder.bytes)})`
  reporter.note(`${amount} will become public, names and contents, as will whatever is added.`)
  if (!process.stderr.isTTY) return
  reporter.note(`Press Ctrl-C within ${SECONDS_TO_CANCEL} seconds to cancel. --dry-run lists them.`)
  await sleep(SECONDS_TO_CANCEL * 1000, undefined, { signal })
}

function warnIfUnreachable(
  node: DhtNode,
  { network }: SharePlan,
  warn: (line: string) => void,
): void {
  const addresses = node.getMultiaddrs()
  if (addresses.every(isOnThisMachine) && !network.peers.every(isOnThisMachine)) {
    warn('other machines cannot fetch from a loopback address; add --listen /ip4/0.0.0.0/tcp/0')
  } else if (needsPublicAddress(network) && addresses.every(isPrivate)) {
    warn('nothing can be announced without a public address; forward a port and give --announce')
  }
}

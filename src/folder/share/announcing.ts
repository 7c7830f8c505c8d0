import { Republisher, type RepublisherEvent } from '@softstate/core'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { type BlockId, idOfMultihash, multihashOfId } from '../../content/unixfs/block.js'
import { datastoreProgress } from '../../libp2p/datastore-progress.js'
import { type KademliaNetwork, kademliaNetwork } from '../../libp2p/kademlia-network.js'
import { peerIdOf } from '../../libp2p/node/addresses.js'
import type { DhtNode } from '../../libp2p/node/dht-node.js'
import type { FolderChange, SharedFolder } from '../disk/shared-folder.js'
import type { SharePlan } from './plan.js'

const HELD = Uint8Array.of(1)
const NOT_HELD = Uint8Array.of(0)
/** A larger change goes out in keyspace order, where its blocks share their lookups. */
const MOST_SENT_AHEAD = 1_000
const FIRST_ANSWERS_MS = 2_000
const ADDRESS_CHECK_MS = 60_000

interface AnnouncerOptions {
  node: DhtNode
  folder: SharedFolder
  store: Datastore
  plan: SharePlan
  onEvent(event: RepublisherEvent): void
  /** Every block of `root`, the folder's present root, has been accepted by a peer. */
  onAnnounced(root: CID, blocks: number): void
}

/** Keeps the DHT's provider records in step with a folder. */
export class Announcer {
  readonly republisher: Republisher
  readonly #options: AnnouncerOptions
  readonly #network: KademliaNetwork
  /** How many versions still have a block that is held and not accepted. */
  #unfinished = 0
  #isRootReported = true
  #havePeersAnswered = false
  /** Set at the first acceptance of this run. */
  #firstAnswersTimer: NodeJS.Timeout | undefined
  #addressTimer: NodeJS.Timeout | undefined

  constructor(options: AnnouncerOptions) {
    const { node, folder, store, plan } = options
    const { kind, protocol, peers } = plan.network
    const peerIds = kind === 'public' ? [] : peers.map(peerIdOf).sort()
    const scope = [protocol, ...peerIds, addressesOf(node)].join(' ')
    this.#options = options
    this.#network = kademliaNetwork(node, { onPeer: () => this.republisher.peersAvailable() })
    this.republisher = new Republisher({
      holdings: {
        origin: () => multihashesOf(folder.blocks.ids()),
        coverage: (hash) => (folder.blocks.has(idOfMultihash(hash)) ? HELD : NOT_HELD),
      },
      network: this.#network,
      timing: plan.timing,
      // The embedded network starts empty, so nothing that an earlier run did still counts.
      progress: kind === 'embedded' ? undefined : datastoreProgress(store, { scope }),
      onEvent: (event) => this.#onEvent(event),
    })
  }

  /** Whether some block of the present root still waits for a peer. */
  get isBusy(): boolean {
    return !this.#isRootReported
  }

  start(): void {
    const { node, folder } = this.#options
    this.republisher.start()
    this.#announce([...folder.blocks.ids()])
    let addresses = addressesOf(node)
    this.#addressTimer = setInterval(() => {
      if (addresses !== addressesOf(node)) this.republisher.refresh()
      addresses = addressesOf(node)
    }, ADDRESS_CHECK_MS)
  }

  update({ added, evicted }: FolderChange): void {
    for (const hash of multihashesOf(evicted)) this.republisher.evicted(hash)
    if (added.length <= MOST_SENT_AHEAD) {
      for (const hash of multihashesOf(added)) this.republisher.added(hash)
    }
    this.#announce(added)
  }

  async stop(): Promise<void> {
    clearInterval(this.#addressTimer)
    await this.republisher.stop()
    clearInterval(this.#firstAnswersTimer)
    this.#network.close()
  }

  /** Waits only for a version's new blocks. Its others belong to the wait of an earlier one. */
  #announce(ids: readonly BlockId[]): void {
    this.#unfinished++
    this.#isRootReported = false
    this.republisher.announceAll(multihashesOf(ids)).then(
      () => {
        this.#unfinished--
        // After a restart all may be announced already. One record shows that peers still listen.
        const { root } = this.#options.folder
        if (root && !this.#firstAnswersTimer) this.republisher.refresh(root.multihash.bytes)
        this.#reportIfDone()
      },
      // It rejects only on `stop`.
      () => {},
    )
  }

  #onEvent(event: RepublisherEvent): void {
    this.#options.onEvent(event)
    if (event.type !== 'sent' || event.accepted === 0 || this.#firstAnswersTimer) return
    // The first report counts the peers that accepted, so the slower ones get a moment to answer.
    const deadlineMs = performance.now() + FIRST_ANSWERS_MS
    this.#firstAnswersTimer = setInterval(() => {
      if (performance.now() < deadlineMs && this.republisher.status().inFlight > 0) return
      clearInterval(this.#firstAnswersTimer)
      this.#havePeersAnswered = true
      this.#reportIfDone()
    }, FIRST_ANSWERS_MS / 40)
  }

  #reportIfDone(): void {
    if (this.#isRootReported || this.#unfinished > 0 || !this.#havePeersAnswered) return
    this.#isRootReported = true
    const { root, blocks } = this.#options.folder
    if (root) this.#options.onAnnounced(root, blocks.size)
  }
}

function* multihashesOf(ids: Iterable<BlockId>): Generator<Uint8Array> {
  for (const id of ids) yield multihashOfId(id)
}

function addressesOf(node: DhtNode): string {
  return node.getMultiaddrs().map(String).sort().join(' ')
}

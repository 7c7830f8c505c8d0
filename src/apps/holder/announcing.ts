import type { Republisher, RepublisherEvent } from '@softstate/core'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { type BlockId, idOfMultihash, multihashOfId } from '../../content/unixfs/block.js'
import type { FolderChange, SharedFolder } from '../../files/scan/shared-folder.js'
import { peerIdOf } from '../../net/addresses.js'
import type { DhtNode } from '../../net/node/node.js'
import { datastoreProgress } from '../../net/provider/datastore-progress.js'
import { DhtProvider } from '../../net/provider/dht-provider.js'
import { describeError } from '../../runtime/errors.js'
import type { SharePlan } from '../share/plan.js'
import type { ShareEvent } from '../share/types.js'

const HELD = Uint8Array.of(1)
const NOT_HELD = Uint8Array.of(0)
/** A larger change goes out in keyspace order, where its blocks share their lookups. */
const MOST_SENT_AHEAD = 1_000
const FIRST_ANSWERS_MS = 2_000
/** `announced` waits this long for the audit of the root, so that it mostly comes with `findable`. */
const AUDIT_WAIT_MS = 2_000
/** A check reads every due time, so the sends that end within this time share one. */
const CHECK_DELAY_MS = 50

interface BlockAnnouncementsInit {
  node: DhtNode
  folder: { root: CID | undefined; blocks: Pick<SharedFolder['blocks'], 'ids' | 'has' | 'size'> }
  store: Datastore
  plan: Pick<SharePlan, 'network' | 'timing'>
  emit(event: Extract<ShareEvent, { type: 'overloaded' | 'fault' }>): void
  /** Every block of `root`, the folder's present root, has been accepted by a peer. */
  onAnnounced(root: CID): void
}

/**
 * Tells the provider what a folder holds, and says when a root is announced. It reads that from
 * the status and keeps nothing for each version, so edits cost no memory while no peer is in reach.
 */
export class BlockAnnouncements {
  readonly republisher: Republisher
  readonly #init: BlockAnnouncementsInit
  readonly #provider: DhtProvider
  #isBusy = false
  #isStopped = false
  #firstAcceptedAtMs: number | undefined
  #auditEndMs: number | undefined
  #checkTimer: NodeJS.Timeout | undefined

  constructor(init: BlockAnnouncementsInit) {
    const { node, folder, store, plan } = init
    const { kind, protocol, peers } = plan.network
    const peerIds = kind === 'public' ? [] : peers.map(peerIdOf).sort()
    const scope = (): string =>
      [protocol, ...peerIds, ...node.getMultiaddrs().map(String).sort()].join(' ')
    this.#init = init
    this.#provider = new DhtProvider(node.services.dht, {
      holdings: {
        origin: () => multihashesOf(folder.blocks.ids()),
        coverage: (hash) => (folder.blocks.has(idOfMultihash(hash)) ? HELD : NOT_HELD),
      },
      timing: plan.timing,
      // The embedded network starts empty, so nothing that an earlier run did still counts.
      progress: () =>
        kind === 'embedded' ? undefined : datastoreProgress(store, { scope: scope() }),
      onEvent: (event) => this.#onEvent(event),
    })
    this.republisher = this.#provider.republisher
  }

  /** Whether some block of the present root still waits for a peer. */
  get isBusy(): boolean {
    return this.#isBusy
  }

  start(): void {
    this.#provider.start()
    this.#queue([...this.#init.folder.blocks.ids()])
  }

  update({ added, evicted }: Pick<FolderChange, 'added' | 'evicted'>): void {
    for (const hash of multihashesOf(evicted)) this.republisher.evicted(hash)
    if (added.length <= MOST_SENT_AHEAD) {
      for (const hash of multihashesOf(added)) this.republisher.added(hash)
    }
    this.#queue(added)
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    clearTimeout(this.#checkTimer)
    await this.#provider.stop()
  }

  #queue(ids: readonly BlockId[]): void {
    this.#isBusy = true
    this.#auditEndMs = undefined
    this.republisher.addedAll(multihashesOf(ids)).then(
      () => this.#checkSoon(),
      // It rejects only on `stop`.
      () => {},
    )
  }

  #onEvent(event: RepublisherEvent): void {
    const { emit, folder } = this.#init
    if (event.type === 'overloaded') emit(event)
    if (event.type === 'fault')
      emit({ type: 'fault', source: event.source, reason: describeError(event.error) })
    if (event.type === 'sent' && event.accepted > 0) this.#firstAcceptedAtMs ??= performance.now()
    // After a restart all may be announced already. One record shows that peers still listen.
    // Without an address it would wait for the next start, and go out ahead of the saved progress.
    const hasStarted = event.type === 'seeded' && event.reason === 'start'
    if (hasStarted && this.#provider.hasAddress && folder.root) {
      this.republisher.refresh(folder.root.multihash.bytes)
    }
    this.#checkSoon()
  }

  #checkSoon(): void {
    if (!this.#isBusy || this.#isStopped || this.#firstAcceptedAtMs === undefined) return
    const firstAnswersEndMs = this.#firstAcceptedAtMs + FIRST_ANSWERS_MS
    this.#checkTimer ??= setTimeout(() => {
      this.#checkTimer = undefined
      const { root, blocks } = this.#init.folder
      const { findable, announced, inFlight, audit } = this.republisher.status()
      const isSent = (findable || audit?.verdict === 'missing') && announced >= blocks.size
      if (root !== undefined && !isSent) return
      // The first report counts the peers that accepted, so the slower ones get a moment to answer.
      if (inFlight > 0 && performance.now() < firstAnswersEndMs) return this.#checkSoon()
      if (root !== undefined && this.#auditEndMs === undefined) {
        this.#auditEndMs = performance.now() + AUDIT_WAIT_MS
        this.republisher.audit(root.multihash.bytes)
        return this.#checkSoon()
      }
      const isAuditing = audit?.verdict === 'pending' && performance.now() < (this.#auditEndMs ?? 0)
      if (isAuditing) return this.#checkSoon()
      this.#isBusy = false
      if (root !== undefined) this.#init.onAnnounced(root)
    }, CHECK_DELAY_MS)
  }
}

function* multihashesOf(ids: Iterable<BlockId>): Generator<Uint8Array> {
  for (const id of ids) yield multihashOfId(id)
}

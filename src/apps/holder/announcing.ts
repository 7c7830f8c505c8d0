import type { RepublisherEvent } from '@softstate/core'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import {
  type BlockChange,
  type BlockId,
  idOfMultihash,
  multihashOfId,
} from '../../content/unixfs/block.js'
import { peerIdOf } from '../../net/addresses.js'
import type { DhtNode } from '../../net/node/node.js'
import { datastoreProgress } from '../../net/provider/datastore-progress.js'
import { DhtProvider } from '../../net/provider/dht-provider.js'
import { describeError } from '../../runtime/errors.js'
import type { HolderPlan } from './plan.js'
import type { HolderEvent } from './types.js'

const HELD = Uint8Array.of(1)
const NOT_HELD = Uint8Array.of(0)
/** A larger change goes out in keyspace order, where its blocks share their lookups. */
const MOST_SENT_AHEAD = 1_000
const FIRST_ANSWERS_MS = 2_000
/** `announced` waits this long for the audit of the root, so that it mostly comes with `findable`. */
const AUDIT_WAIT_MS = 2_000
/** A check reads every due time, so the sends that end within this time share one. */
const CHECK_DELAY_MS = 50
/** Changes that follow one within this time are passed on together, so that they share their lookups. */
const GATHER_MS = 200

/** What a holder announces, as it is now. */
export interface Announced {
  /** Undefined while there is none to serve. */
  readonly root: CID | undefined
  readonly blocks: { ids(): Iterable<BlockId>; has(id: BlockId): boolean; readonly size: number }
}

interface BlockAnnouncementsInit {
  node: DhtNode
  announced: Announced
  store: Datastore
  plan: Pick<HolderPlan, 'network' | 'timing'>
  emit(event: Extract<HolderEvent, { type: 'overloaded' | 'fault' }>): void
  /** An audit has ended, or something else has happened that is rarer than a send. */
  onChange(): void
  /** Every block of `root`, the present root, has been accepted by a peer. */
  onAnnounced(root: CID): void
}

/**
 * Tells the provider what is held, and says when a root is announced. It reads that from
 * the status and keeps nothing for each version, so edits cost no memory while no peer is in reach.
 */
export class BlockAnnouncements {
  readonly provider: DhtProvider
  readonly #init: BlockAnnouncementsInit
  #state: 'off' | 'gathering' | 'sending' | 'auditing' | 'announced' = 'off'
  readonly #gathered = new Set<BlockId>()
  #firstAcceptedAtMs: number | undefined
  #auditEndMs = 0
  #gatherTimer: NodeJS.Timeout | undefined
  #checkTimer: NodeJS.Timeout | undefined

  constructor(init: BlockAnnouncementsInit) {
    const { node, announced, store, plan } = init
    const { kind, protocol, peers } = plan.network
    const peerIds = kind === 'public' ? [] : peers.map(peerIdOf).sort()
    const scope = (): string =>
      [protocol, ...peerIds, ...node.getMultiaddrs().map(String).sort()].join(' ')
    this.#init = init
    this.provider = new DhtProvider(node.services.dht, {
      holdings: {
        origin: () => multihashesOf(announced.blocks.ids()),
        coverage: (hash) => (announced.blocks.has(idOfMultihash(hash)) ? HELD : NOT_HELD),
      },
      timing: plan.timing,
      // The embedded network starts empty, so nothing that an earlier run did still counts.
      progress: () =>
        kind === 'embedded' ? undefined : datastoreProgress(store, { scope: scope() }),
      onEvent: (event) => this.#onEvent(event),
    })
  }

  /** Whether some block of the present root still waits for a peer. */
  get isBusy(): boolean {
    return this.#state !== 'off' && this.#state !== 'announced'
  }

  start(): void {
    this.provider.start()
    this.#queue([...this.#init.announced.blocks.ids()])
  }

  update({ added, evicted }: BlockChange): void {
    if (this.#state === 'off') return
    for (const ids of [added, evicted]) for (const id of ids) this.#gathered.add(id)
    this.#state = 'gathering'
    if (this.#gatherTimer === undefined) this.#passOnGathered()
  }

  async stop(): Promise<void> {
    this.#state = 'off'
    clearTimeout(this.#gatherTimer)
    clearTimeout(this.#checkTimer)
    await this.provider.stop()
  }

  #passOnGathered(): void {
    this.#gatherTimer = undefined
    if (this.#state !== 'gathering') return
    this.#gatherTimer = setTimeout(() => this.#passOnGathered(), GATHER_MS)
    const added: BlockId[] = []
    for (const id of this.#gathered) {
      if (this.#init.announced.blocks.has(id)) added.push(id)
      else this.provider.republisher.evicted(multihashOfId(id))
    }
    this.#gathered.clear()
    if (added.length <= MOST_SENT_AHEAD) {
      for (const hash of multihashesOf(added)) this.provider.republisher.added(hash)
    }
    this.#queue(added)
  }

  #queue(ids: readonly BlockId[]): void {
    this.#state = 'sending'
    this.provider.republisher.addedAll(multihashesOf(ids)).then(
      () => this.#checkSoon(),
      // It rejects only on `stop`.
      () => {},
    )
  }

  #onEvent(event: RepublisherEvent): void {
    const { emit, announced } = this.#init
    if (event.type !== 'sent') this.#init.onChange()
    if (event.type === 'overloaded') emit(event)
    if (event.type === 'fault')
      emit({ type: 'fault', source: event.source, reason: describeError(event.error) })
    if (event.type === 'sent' && event.accepted > 0) this.#firstAcceptedAtMs ??= performance.now()
    // After a restart all may be announced already. One record shows that peers still listen.
    // Without an address it would wait for the next start, and go out ahead of the saved progress.
    const hasStarted = event.type === 'seeded' && event.reason === 'start'
    if (hasStarted && this.provider.hasAddress && announced.root) {
      this.provider.republisher.refresh(announced.root.multihash.bytes)
    }
    this.#checkSoon()
  }

  #checkSoon(): void {
    if (!this.isBusy || this.#firstAcceptedAtMs === undefined) return
    const firstAnswersEndMs = this.#firstAcceptedAtMs + FIRST_ANSWERS_MS
    this.#checkTimer ??= setTimeout(() => {
      this.#checkTimer = undefined
      const { root, blocks } = this.#init.announced
      const { findable, announced, inFlight, audit } = this.provider.republisher.status()
      const isSent = (findable || audit?.verdict === 'missing') && announced >= blocks.size
      if (this.#state === 'gathering' || (root !== undefined && !isSent)) return
      // The first report counts the peers that accepted, so the slower ones get a moment to answer.
      if (inFlight > 0 && performance.now() < firstAnswersEndMs) return this.#checkSoon()
      if (root !== undefined && this.#state === 'sending') {
        this.#state = 'auditing'
        this.#auditEndMs = performance.now() + AUDIT_WAIT_MS
        this.provider.republisher.audit(root.multihash.bytes)
        return this.#checkSoon()
      }
      const isAuditing = this.#state === 'auditing' && audit?.verdict === 'pending'
      if (isAuditing && performance.now() < this.#auditEndMs) return this.#checkSoon()
      this.#state = 'announced'
      if (root !== undefined) this.#init.onAnnounced(root)
    }, CHECK_DELAY_MS)
  }
}

function* multihashesOf(ids: Iterable<BlockId>): Generator<Uint8Array> {
  for (const id of ids) yield multihashOfId(id)
}

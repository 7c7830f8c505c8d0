import type { PeerId, PeerInfo } from '@libp2p/interface'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Ping } from '@libp2p/ping'
import type { Multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import type { CID } from 'multiformats/cid'
import { BITSWAP_PROTOCOL } from '../../content/bitswap/messages.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import { cidOf } from '../../content/unixfs/block.js'
import { peerIdOf } from '../../net/addresses.js'
import { lookUpProviders } from '../../net/dht/providers.js'
import type { DhtNode } from '../../net/node/node.js'
import { describeError } from '../../runtime/errors.js'
import { Backoff, Loop } from '../../runtime/loop.js'

const CHECK_MS = 250
const FIRST_PAUSE_MS = 500
const LONGEST_PAUSE_MS = 15_000
/** While all goes well, new holders are still worth a look now and then. */
const CALM_PAUSE_MS = 30_000
const STALL_MS = 3_000
const LOOKUP_TIMEOUT_MS = 20_000
const CONNECT_TIMEOUT_MS = 60_000
const PING_TIMEOUT_MS = 10_000
const MOST_LOOKUPS = 8
const MOST_DIALS = 32
const SAMPLED_BLOCKS = 2

interface HolderSearchInit {
  node: DhtNode
  fetcher: Fetcher
  /** Asked whether or not they announce anything: the peers and the origin that the user named. */
  named: readonly Multiaddr[]
  /** The peer whose name is followed. */
  owner?: PeerId
  signal: AbortSignal
}

/** Finds who has the content, and gives the fetcher a direct connection to each. */
export class HolderSearch {
  /** Why the last provider that was of no use could not be reached. */
  problem: string | undefined
  readonly #init: HolderSearchInit
  readonly #dialling = new Set<string>()
  readonly #pauses = new Backoff(FIRST_PAUSE_MS, LONGEST_PAUSE_MS)
  #loop: Loop | undefined
  #root: CID | undefined
  #lookups = 0
  #searchedAtMs = Number.NEGATIVE_INFINITY
  #pauseMs = FIRST_PAUSE_MS
  #idleAtMs = performance.now()

  constructor(init: HolderSearchInit) {
    const { fetcher, owner, named } = init
    this.#init = init
    // Anyone can become a holder, also one who could never read the version that is patched.
    if (owner) fetcher.trusted.add(`${owner}`)
    for (const address of named) fetcher.trusted.add(peerIdOf(address))
  }

  /** Never rejects. The connection to a machine that has lost power stays open for a while. */
  async isOriginUp(signal: AbortSignal): Promise<boolean> {
    const { node, owner } = this.#init
    if (owner === undefined || node.getConnections(owner).length === 0) return false
    const pings = node.services.ping as Ping
    const limits = { timeoutMs: PING_TIMEOUT_MS, what: 'The ping', signal }
    return withDeadline(limits, (signal) => pings.ping(owner, { signal })).then(
      () => true,
      () => false,
    )
  }

  /** Blocks are wanted, and none is coming. */
  get isStuck(): boolean {
    const { wants, holders } = this.#init.fetcher
    return wants.wanted > 0 && (wants.missing > 0 || holders === 0 || this.#isStalled)
  }

  /** Nobody is even at work on any of them. One missing block says nothing of the others. */
  get isFruitless(): boolean {
    const { wants, holders } = this.#init.fetcher
    return (
      wants.wanted > 0 && (holders === 0 || (wants.missing === wants.wanted && this.#isStalled))
    )
  }

  get #isStalled(): boolean {
    const { lastAtMs } = this.#init.fetcher.fetched
    return performance.now() - Math.max(lastAtMs, this.#idleAtMs) > STALL_MS
  }

  lookFor(root: CID): void {
    this.#root = root
    this.#searchedAtMs = Number.NEGATIVE_INFINITY
    this.#loop?.wake()
  }

  /** Searches whenever blocks are wanted, until the abort. */
  run(): Promise<void> {
    const { fetcher, signal } = this.#init
    this.#loop = new Loop({ signal }, () => {
      if (fetcher.wants.wanted === 0) return Infinity
      const pauseMs = this.isStuck ? this.#pauseMs : CALM_PAUSE_MS
      if (performance.now() - this.#searchedAtMs >= pauseMs) this.#search()
      return CHECK_MS
    })
    fetcher.onFirstWant = () => {
      this.#idleAtMs = performance.now()
      this.#loop?.wake()
    }
    fetcher.onFirstWant()
    return this.#loop.done
  }

  #search(): void {
    const { fetcher, named, owner, node } = this.#init
    const hasAdvanced = fetcher.fetched.lastAtMs > this.#searchedAtMs || this.#searchedAtMs < 0
    if (hasAdvanced) this.#pauses.reset()
    this.#pauseMs = this.#pauses.next()
    this.#searchedAtMs = performance.now()
    for (const address of named) {
      void this.#connect({ id: peerIdFromString(peerIdOf(address)), multiaddrs: [address] }, false)
    }
    if (owner && node.getConnections(owner).length > 0)
      void this.#connect({ id: owner, multiaddrs: [] }, false)
    // Some holders announce only the root, and some have only a part, without it.
    const cids = new Map([[`${this.#root?.multihash.bytes}`, this.#root]])
    const lacking = this.isStuck ? [...fetcher.wants.outstanding()] : []
    for (let taken = 0; taken < Math.min(SAMPLED_BLOCKS, lacking.length); taken++) {
      const cid = cidOf(lacking[Math.floor(Math.random() * lacking.length)].link)
      cids.set(`${cid.multihash.bytes}`, cid)
    }
    for (const cid of cids.values()) if (cid) void this.#lookUp(cid)
  }

  /** Never rejects: the next search tries again. */
  async #lookUp(cid: CID): Promise<void> {
    const { node, signal } = this.#init
    if (this.#lookups >= MOST_LOOKUPS) return
    this.#lookups++
    const onProvider = (provider: PeerInfo): void => void this.#connect(provider, true)
    await withDeadline({ timeoutMs: LOOKUP_TIMEOUT_MS, what: 'The lookup', signal }, (signal) =>
      lookUpProviders(node.services.dht, cid, { signal, onProvider }),
    ).catch(() => {})
    this.#lookups--
  }

  /** Never rejects. */
  async #connect(peer: PeerInfo, isProvider: boolean): Promise<void> {
    const { node, fetcher, signal } = this.#init
    const id = `${peer.id}`
    const isBusy = this.#dialling.has(id) || this.#dialling.size >= MOST_DIALS
    if (isBusy || signal.aborted || peer.id.equals(node.peerId) || !fetcher.wouldAdd(id)) return
    this.#dialling.add(id)
    try {
      const connection = await withDeadline(
        { timeoutMs: CONNECT_TIMEOUT_MS, what: 'Connecting', signal },
        (signal) => node.services.reachability.connect(peer, { signal }),
      )
      const { protocols = [] } = await node.peerStore
        .get(peer.id)
        .catch(() => ({ protocols: [] as string[] }))
      const mayServe = isProvider || protocols.length === 0 || protocols.includes(BITSWAP_PROTOCOL)
      if (mayServe && !signal.aborted) fetcher.add(connection)
    } catch (error) {
      if (isProvider) this.problem = `The provider ${id} cannot be reached: ${describeError(error)}`
    } finally {
      this.#dialling.delete(id)
    }
  }
}

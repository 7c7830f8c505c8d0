import { distanceBetween, kademliaPosition } from './keyspace.js'
import { LookupKeys } from './lookup-keys.js'
import { type Lesson, PeerTrie, type PlacedPeer, type Span } from './peer-trie.js'

/** Kademlia's K: a lookup that returns fewer has seen the whole network. */
const LOOKUP_SIZE = 20
/** The life of what is in doubt. It also bounds how often a region is learned again. */
const DOUBTFUL_TTL_MS = 30_000
/** This many unknown peers at once mean that a partition has healed, and no region is right. */
const SURPRISES_OF_A_MERGE = 5
/** After this many lookups for one hash, the peers found so far must do. */
const MAX_LOOKUPS_FOR_HASH = 6

export interface RegionMapOptions {
  /** The 20 live peers closest to `key`, in any order. */
  lookup(key: Uint8Array, options: { signal: AbortSignal }): Promise<PlacedPeer[]>
  /** Wall-clock time, so that a sleep ages what is known. */
  now?: () => number
  /** How long a region's peers are trusted. Default: 30 min. */
  ttlMs?: number
}

interface RunningLookup {
  target: number
  ended: Promise<void>
}

/**
 * Learns each region's peers once, and then finds the closest to a hash without the network.
 * Lookups are what announcing costs, and neighbouring hashes share nearly all of their receivers.
 */
export class RegionMap {
  readonly #lookup: RegionMapOptions['lookup']
  readonly #clock: () => number
  readonly #ttlMs: number
  readonly #trie = new PeerTrie()
  readonly #keys = new LookupKeys()
  readonly #running = new Set<RunningLookup>()
  /** How far lookups have lately reached from their target: the size of a region. */
  #usualReach: number | undefined
  #surprises = { count: 0, sinceMs: -Infinity }
  #prunedAtMs = -Infinity
  #lastNowMs = -Infinity

  constructor({ lookup, now = () => Date.now(), ttlMs = 30 * 60_000 }: RegionMapOptions) {
    this.#lookup = lookup
    this.#clock = now
    this.#ttlMs = ttlMs
  }

  /** The `count` closest peers, closest first, or undefined if that needs a lookup. */
  known(hash: Uint8Array, count: number): string[] | undefined {
    const { ids, gap } = this.#trie.closest(kademliaPosition(hash), count, this.#now())
    return gap ? undefined : ids
  }

  async closest(
    hash: Uint8Array,
    count: number,
    { signal }: { signal: AbortSignal },
  ): Promise<string[]> {
    const position = kademliaPosition(hash)
    for (let lookups = 0; lookups < MAX_LOOKUPS_FOR_HASH; ) {
      signal.throwIfAborted()
      const { ids, gap } = this.#trie.closest(position, count, this.#now())
      if (!gap) return ids
      const nearby = this.#lookupNear(gap.start) ?? this.#lookupNear(position)
      if (nearby) {
        await nearby.ended
        continue
      }
      // A lookup of the hash itself settles it. Once its surroundings are known, though, one aimed
      // at the gap teaches more, and so serves the hashes that follow.
      const isUnexplored = ids.length === 0 || lookups === MAX_LOOKUPS_FOR_HASH - 1
      lookups++
      const found = await this.#learn(isUnexplored ? hash : this.#keyIn(gap), signal)
      if (found === 0) return []
    }
    return this.#trie.closest(position, count, this.#now(), true).ids
  }

  /** A DHT server connected. If the map says that nobody is there, the map is out of date. */
  peerAppeared(peer: PlacedPeer): void {
    const nowMs = this.#now()
    const leaf = this.#trie.leafAt(peer.position)
    if (!leaf || leaf.peers.some(({ id }) => id === peer.id)) return
    if (nowMs - this.#surprises.sinceMs >= DOUBTFUL_TTL_MS) {
      this.#surprises = { count: 0, sinceMs: nowMs }
    }
    // In a small network every peer is a receiver, and a lookup is cheap.
    const isSmall = this.#usualReach === 1
    if (++this.#surprises.count === SURPRISES_OF_A_MERGE || isSmall) this.#trie.clear()
    else leaf.lesson.expiresAtMs = this.#doubted(leaf.lesson)
  }

  peerFailed(peer: PlacedPeer): void {
    const leaf = this.#trie.leafAt(peer.position)
    if (leaf) leaf.lesson.expiresAtMs = this.#doubted(leaf.lesson)
  }

  /** Forgets everything when the clock steps back, since nothing's age is known then. */
  #now(): number {
    const nowMs = this.#clock()
    if (nowMs < this.#lastNowMs) {
      this.#trie.clear()
      this.#prunedAtMs = nowMs
    }
    this.#lastNowMs = nowMs
    return nowMs
  }

  #doubted({ learnedAtMs, expiresAtMs }: Lesson): number {
    return Math.min(expiresAtMs, learnedAtMs + DOUBTFUL_TTL_MS)
  }

  /** A lookup under way that may well cover `position`. */
  #lookupNear(position: number): RunningLookup | undefined {
    const reach = 4 * (this.#usualReach ?? 1)
    return [...this.#running].find(({ target }) => distanceBetween(target, position) <= reach)
  }

  #keyIn(gap: Span): Uint8Array {
    // A lookup covers the span around its target that holds up to 20 peers, so a narrow gap needs
    // no finer aim than a fraction of that. Finer aim would cost more hashing.
    const fineEnough = 2 ** Math.floor(Math.log2((this.#usualReach ?? 1) / 8))
    return this.#keys.near(gap.start, fineEnough)
  }

  /** Returns how many peers were found. */
  async #learn(key: Uint8Array, signal: AbortSignal): Promise<number> {
    const target = kademliaPosition(key)
    const learned = this.#lookup(key, { signal }).then((peers) => {
      this.#record(target, peers)
      return peers.length
    })
    let end = (): void => {}
    const running = {
      target,
      ended: new Promise<void>((resolve) => {
        end = resolve
      }),
    }
    learned.then(end, end)
    // Ends on abort too, so that a lookup which ignores its signal blocks no neighbour.
    signal.addEventListener('abort', end)
    this.#running.add(running)
    await running.ended
    this.#running.delete(running)
    signal.removeEventListener('abort', end)
    signal.throwIfAborted()
    return learned
  }

  #record(target: number, found: PlacedPeer[]): void {
    if (found.length === 0) return
    const nowMs = this.#now()
    const peers = [...new Map(found.map((peer) => [peer.id, peer])).values()]
      .sort((a, b) => distanceBetween(a.position, target) - distanceBetween(b.position, target))
      .slice(0, LOOKUP_SIZE)
    const farthest = peers.length === LOOKUP_SIZE ? peers[LOOKUP_SIZE - 1].position : undefined
    const reach = farthest === undefined ? 1 : distanceBetween(farthest, target)
    // Few peers, or far sparser ones than usual, may only mean that the rest were out of reach.
    const isDoubtful = farthest === undefined || reach > 3 * (this.#usualReach ?? 1)
    const ttlMs = isDoubtful ? Math.min(DOUBTFUL_TTL_MS, this.#ttlMs) : this.#ttlMs
    const lesson = { learnedAtMs: nowMs, expiresAtMs: nowMs + ttlMs }
    if (farthest === undefined) this.#trie.learnAll(peers, lesson)
    else this.#trie.learnAround(target, farthest, peers, lesson)

    const usual = this.#usualReach ?? reach
    this.#usualReach =
      reach === 1 || usual === 1 ? reach : usual + (Math.min(reach, 2 * usual) - usual) / 8
    if (nowMs - this.#prunedAtMs >= this.#ttlMs) {
      this.#prunedAtMs = nowMs
      this.#trie.dropExpired(nowMs)
    }
  }
}

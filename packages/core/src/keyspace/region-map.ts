import { CheckedLookup, type Lookup, type Neighbourhood } from './checked-lookup.js'
import { distanceBetween, type Keyspace } from './keyspace.js'
import { type Lesson, PeerTrie, type PlacedPeer } from './peer-trie.js'

/** The life of what is in doubt. It also bounds how often a region is learned again. */
const DOUBTFUL_TTL_MS = 30_000
/** This many unknown peers at once mean that a partition has healed, and no region is right. */
const SURPRISES_OF_A_MERGE = 5
/** After this many lookups for one hash, the peers found so far must do. */
const MAX_LOOKUPS_FOR_HASH = 6

interface RegionMapOptions extends Keyspace {
  lookup: Lookup
  /** Wall-clock time, so that a sleep ages what is known. */
  now?: () => number
  /** How long a region's peers are trusted. Default: 30 min. */
  ttlMs?: number
}

const answers = ({ isSilent }: PlacedPeer): boolean => !isSilent

interface RunningLookup {
  target: number
  ended: Promise<void>
}

/**
 * Learns each region's peers once, and then finds the closest to a hash without the network.
 * Lookups are what announcing costs, and neighbouring hashes share nearly all of their receivers.
 */
export class RegionMap {
  readonly #lookups: CheckedLookup
  readonly #position: Keyspace['position']
  readonly #clock: () => number
  readonly #ttlMs: number
  readonly #trie = new PeerTrie()
  readonly #running = new Set<RunningLookup>()
  #surprises = { count: 0, sinceMs: -Infinity }
  #prunedAtMs = -Infinity
  #lastNowMs = -Infinity

  constructor({
    k,
    position,
    lookup,
    now = () => Date.now(),
    ttlMs = 30 * 60_000,
  }: RegionMapOptions) {
    this.#lookups = new CheckedLookup(lookup, { k, position })
    this.#position = position
    this.#clock = now
    this.#ttlMs = ttlMs
  }

  /** The `count` closest peers, closest first, or undefined if that needs a lookup. */
  known(hash: Uint8Array, count: number): string[] | undefined {
    const { ids, gap } = this.#trie.closest(this.#position(hash), count, this.#now())
    return gap ? undefined : ids
  }

  async closest(
    hash: Uint8Array,
    count: number,
    { signal }: { signal: AbortSignal },
  ): Promise<string[]> {
    const position = this.#position(hash)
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
      const isUnexplored =
        (ids.length === 0 && lookups === 0) || lookups === MAX_LOOKUPS_FOR_HASH - 1
      lookups++
      const key = isUnexplored ? hash : this.#lookups.keyNear(gap.start)
      if ((await this.#learnOpenly(key, signal)).length === 0) return []
    }
    return this.#trie.closest(position, count, this.#now(), true).ids
  }

  /** Those of the `k` closest peers that answer, by a new lookup, whatever is known. The map learns from it. */
  async closestAfresh(hash: Uint8Array, { signal }: { signal: AbortSignal }): Promise<string[]> {
    const peers = await this.#learn(hash, signal)
    return peers.filter(answers).map(({ id }) => id)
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
    const isSmall = this.#lookups.usualReach === 1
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
    const reach = 4 * this.#lookups.usualReach
    return [...this.#running].find(({ target }) => distanceBetween(target, position) <= reach)
  }

  /** Learns around `key` while others can see that it is under way, and wait for it. */
  async #learnOpenly(key: Uint8Array, signal: AbortSignal): Promise<PlacedPeer[]> {
    let end = (): void => {}
    const ended = new Promise<void>((resolve) => {
      end = resolve
    })
    const running = { target: this.#position(key), ended }
    const learned = this.#learn(key, signal)
    learned.then(end, end)
    // Ends on abort too, so that a lookup which ignores its signal blocks no neighbour.
    signal.addEventListener('abort', end)
    this.#running.add(running)
    await ended
    this.#running.delete(running)
    signal.removeEventListener('abort', end)
    signal.throwIfAborted()
    return learned
  }

  async #learn(key: Uint8Array, signal: AbortSignal): Promise<PlacedPeer[]> {
    const { isDoubtful, far, ...near } = await this.#lookups.run(key, signal)
    if (near.peers.length === 0) return []
    const nowMs = this.#now()
    const ttlMs = isDoubtful ? Math.min(DOUBTFUL_TTL_MS, this.#ttlMs) : this.#ttlMs
    if (far) this.#remember(far, nowMs, ttlMs)
    this.#remember(near, nowMs, ttlMs)
    if (nowMs - this.#prunedAtMs >= this.#ttlMs) {
      this.#prunedAtMs = nowMs
      this.#trie.dropExpired(nowMs)
    }
    return near.peers
  }

  #remember({ target, peers, reach }: Neighbourhood, nowMs: number, ttlMs: number): void {
    // Each has its own, since doubting one region shortens its lesson's life.
    const lesson = { learnedAtMs: nowMs, expiresAtMs: nowMs + ttlMs }
    const live = peers.filter(answers)
    if (reach === 1) this.#trie.learnAll(live, lesson)
    else this.#trie.learnAround(target, peers[peers.length - 1].position, live, lesson)
  }
}

import { distanceBetween, type Keyspace } from './keyspace.js'
import { LookupKeys } from './lookup-keys.js'
import type { PlacedPeer } from './peer-trie.js'

/** A lookup that reaches this many times as far as another may have been cut short. */
const SURPRISE_FACTOR = 3

/** Gives the `k` peers closest to `key`, in any order. */
export type Lookup = (key: Uint8Array, options: { signal: AbortSignal }) => Promise<PlacedPeer[]>

export interface Neighbourhood {
  target: number
  /** Closest first. */
  peers: PlacedPeer[]
  /** No other peer is this close to the target. At 1 there is no other peer at all. */
  reach: number
}

function around(target: number, found: PlacedPeer[], k: number): Neighbourhood {
  const distance = ({ position }: PlacedPeer): number => distanceBetween(position, target)
  const peers = [...new Map(found.map((peer) => [peer.id, peer])).values()]
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, k)
  return { target, peers, reach: peers.length < k ? 1 : distance(peers[k - 1]) }
}

/**
 * Lookups that get a second opinion when they claim more of the keyspace than usual. One that was
 * cut short would otherwise send the records of all that keyspace to the wrong servers.
 */
export class CheckedLookup {
  readonly #lookup: Lookup
  readonly #keyspace: Keyspace
  readonly #keys: LookupKeys
  #usualReach: number | undefined

  constructor(lookup: Lookup, keyspace: Keyspace) {
    this.#keyspace = keyspace
    this.#keys = new LookupKeys(keyspace)
    this.#lookup = lookup
  }

  /** How far lookups have lately reached: the size of a region. 1 in a network of under `k`. */
  get usualReach(): number {
    return this.#usualReach ?? 1
  }

  /** A key whose lookup will cover `position`. */
  keyNear(position: number): Uint8Array {
    // A lookup covers the span around its target that holds up to `k` peers, so it needs no finer
    // aim than a fraction of that. Finer aim would cost more hashing.
    return this.#keys.near(position, 2 ** Math.floor(Math.log2(this.usualReach / 8)))
  }

  /**
   * `isDoubtful`: the peers are few, sparse or silent, which may only mean that the rest are cut off.
   * `far`: what the first lookup's companion found, if it is of a like size and as good.
   */
  async run(
    key: Uint8Array,
    signal: AbortSignal,
  ): Promise<Neighbourhood & { isDoubtful: boolean; far?: Neighbourhood }> {
    const target = this.#keyspace.position(key)
    const { k } = this.#keyspace
    const usual = this.#usualReach
    const farKey = (): Uint8Array => this.#keys.near((target + 0.5) % 1, 1 / 8)
    const lookUpFar = async (): Promise<Neighbourhood> =>
      around(this.#keyspace.position(farKey()), await this.#lookup(farKey(), { signal }), k)
    // The first has nothing to be compared with, so a lookup of the far side runs beside it. On a
    // network of a few regions, the two also meet every peer in one round of dials.
    const [near, far] = await Promise.all([
      this.#lookup(key, { signal }),
      usual === undefined ? lookUpFar() : undefined,
    ])
    const expected = usual ?? (far?.reach === 1 ? 0 : (far?.reach ?? 0))
    const isSurprising = ({ reach }: Neighbourhood): boolean =>
      reach > SURPRISE_FACTOR * expected || (reach === 1 && expected < 1)
    let found = around(target, near, k)
    if (found.peers.length === 0) return { ...found, isDoubtful: true }
    if (isSurprising(found)) {
      const more =
        found.reach === 1
          ? confirmSmallNetwork(found.peers, (far ?? (await lookUpFar())).peers, k)
          : await this.#lookup(key, { signal })
      found = around(target, [...found.peers, ...more], k)
    }
    const { reach } = found
    const isFirstOfItsSize = usual === undefined || usual === 1 || reach === 1
    this.#usualReach = isFirstOfItsSize ? reach : usual + (Math.min(reach, 2 * usual) - usual) / 8
    const isMostlySilent = ({ peers }: Neighbourhood): boolean =>
      2 * peers.filter(({ isSilent }) => isSilent).length > k
    const isSparse = reach === 1 || (usual !== undefined && isSurprising(found))
    if (isSparse || isMostlySilent(found)) return { ...found, isDoubtful: true }
    const isFarSound =
      far && far.reach < Math.min(1, SURPRISE_FACTOR * reach) && !isMostlySilent(far)
    return { ...found, isDoubtful: false, far: isFarSound ? far : undefined }
  }
}

/** If these are all the peers there are, the far side of the keyspace leads to them too. */
function confirmSmallNetwork(peers: PlacedPeer[], others: PlacedPeer[], k: number): PlacedPeer[] {
  const known = new Set(peers.map(({ id }) => id))
  const shared = others.filter(({ id }) => known.has(id)).length
  const total = peers.length + others.length - shared
  if (total < k && 2 * shared > Math.min(peers.length, others.length)) return others
  throw new Error(`A lookup found only ${peers.length} peers, and a second one disagreed`)
}

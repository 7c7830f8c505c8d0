import { type PeerId, type PeerInfo, setMaxListeners } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { sha256 } from '@noble/hashes/sha2.js'

/** Kademlia's k: how many peers a lookup returns, and how many of each reply it heeds. */
export const CLOSEST_COUNT = 20
const CONCURRENT_QUERIES = 10
/** An honest lookup among ten thousand servers takes well under a hundred. */
const MOST_QUERIES = 300
const MOST_ADDRESSES = 32

/** A peer that a reply named. Most are never dialled, so its addresses are parsed on demand. */
export interface Lead {
  id: PeerId
  addresses(): Multiaddr[]
}

interface LookupOptions {
  key: Uint8Array
  /** Where the walk starts. */
  seeds: Lead[]
  /** Asks one peer for those that it knows near the key. Rejects if it does not answer. */
  query(peer: PeerInfo, signal: AbortSignal): Promise<Lead[]>
  signal: AbortSignal
}

interface Candidate {
  id: PeerId
  distance: bigint
  state: 'new' | 'asked' | 'answered' | 'failed'
  /** Every mention of the peer, and how many of them were already used to dial it. */
  leads: Lead[]
  leadsTried: number
  addressesTried: Set<string>
  dialledAt: Multiaddr[]
}

/**
 * Finds the 20 peers closest to a key that answer, closest first.
 *
 * kad-dht's `getClosestPeers` follows a named peer only if it is closer than the one that named it,
 * so it can miss some of the 20, and a region learned from it would be wrong for every key inside.
 */
export async function lookUp({ key, seeds, query, signal }: LookupOptions): Promise<PeerInfo[]> {
  const target = coordinate(key)
  const candidates = new Map<string, Candidate>()
  const running = new Set<Promise<void>>()
  const ended = new AbortController()
  setMaxListeners(Infinity, ended.signal)
  let queries = 0

  function consider(lead: Lead): void {
    const name = lead.id.toString()
    const known = candidates.get(name)
    if (known !== undefined) return void known.leads.push(lead)
    candidates.set(name, {
      id: lead.id,
      distance: coordinate(lead.id.toMultihash().bytes) ^ target,
      state: 'new',
      leads: [lead],
      leadsTried: 0,
      addressesTried: new Set(),
      dialledAt: [],
    })
  }

  async function ask(candidate: Candidate): Promise<void> {
    candidate.state = 'asked'
    try {
      const leads = await query({ id: candidate.id, multiaddrs: candidate.dialledAt }, ended.signal)
      for (const lead of leads.slice(0, CLOSEST_COUNT + 1)) consider(lead)
      candidate.state = 'answered'
    } catch {
      candidate.state = 'failed'
    }
  }

  function closest(states: (state: Candidate['state']) => boolean): Candidate[] {
    return [...candidates.values()]
      .filter(({ state }) => states(state))
      .sort((a, b) => Number(a.distance - b.distance))
      .slice(0, CLOSEST_COUNT)
  }

  const abort = (): void => ended.abort(signal.reason)
  signal.throwIfAborted()
  signal.addEventListener('abort', abort)
  try {
    seeds.forEach(consider)
    for (;;) {
      // One peer's false addresses for another must not rule that one out.
      for (const candidate of candidates.values()) {
        if (candidate.state === 'failed' && takeNewAddresses(candidate)) candidate.state = 'new'
      }
      const front = closest((state) => state !== 'failed')
      if (front.every(({ state }) => state === 'answered')) break
      for (const candidate of front) {
        if (running.size === CONCURRENT_QUERIES || queries === MOST_QUERIES) break
        if (candidate.state !== 'new') continue
        queries++
        if (candidate.leadsTried === 0) takeNewAddresses(candidate)
        const asking = ask(candidate).then(() => void running.delete(asking))
        running.add(asking)
      }
      if (running.size === 0) break
      await Promise.race(running)
      signal.throwIfAborted()
    }
  } finally {
    signal.removeEventListener('abort', abort)
    ended.abort()
  }
  const found = closest((state) => state === 'answered')
  return found.map(({ id, dialledAt }) => ({ id, multiaddrs: dialledAt }))
}

/** Moves on to the next mention that holds an address not tried yet, if there is one. */
function takeNewAddresses(candidate: Candidate): boolean {
  const { leads, addressesTried } = candidate
  while (candidate.leadsTried < leads.length) {
    const addresses = leads[candidate.leadsTried++].addresses().slice(0, MOST_ADDRESSES)
    if (addresses.every((address) => addressesTried.has(address.toString()))) continue
    for (const address of addresses) addressesTried.add(address.toString())
    candidate.dialledAt = addresses
    return true
  }
  return false
}

/** The first 64 bits of a key's place in the keyspace. */
function coordinate(key: Uint8Array): bigint {
  return new DataView(sha256(key).buffer).getBigUint64(0)
}

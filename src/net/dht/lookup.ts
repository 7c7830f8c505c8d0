import { setMaxListeners } from 'node:events'
import type { PeerId, PeerInfo } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { sha256 } from '@noble/hashes/sha2.js'
import { Pause } from '../../runtime/loop.js'

/** Kademlia's k: how many peers a lookup returns, and how many of each reply it heeds. */
export const CLOSEST_COUNT = 20
/** All 20 have to be asked in the end, and each wave of dials takes several round trips. */
const CONCURRENT_QUERIES = CLOSEST_COUNT
const LATENESS_CHECK_MS = 50
const SMALL_NETWORK_LATENESS = 2
const LEAST_MENTIONS = 3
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
  query(peer: PeerInfo): Promise<Lead[]>
  /** How long the peer has kept anyone waiting, over how long a peer may. At 1 it is overdue. */
  lateness?(peer: PeerInfo): number
  signal: AbortSignal
}

export interface FoundPeer extends PeerInfo {
  /** Most of the others name it, but it did not answer. */
  isSilent: boolean
}

interface Candidate {
  id: PeerId
  distance: bigint
  /** An `overdue` peer is still asked, but nothing waits for it. */
  state: 'new' | 'asked' | 'overdue' | 'answered' | 'failed'
  namedBy: Set<Candidate>
  /** Every mention of the peer, and how many of them were already used to dial it. */
  leads: Lead[]
  leadsTried: number
  addressesTried: Set<string>
  dialledAt: Multiaddr[]
}

const byDistance = (a: Candidate, b: Candidate): number => Number(a.distance - b.distance)
const isSilent = ({ state }: Candidate): boolean => state === 'failed' || state === 'overdue'

/**
 * Finds the 20 peers closest to a key, closest first.
 *
 * kad-dht's `getClosestPeers` follows a named peer only if it is closer than the one that named it,
 * so it can miss some of the 20, and a region learned from it would be wrong for every key inside.
 * For the same reason a silent peer keeps its place if most replies name it: they had no room for
 * whoever comes after the 20th, so the next that happens to be known may be far from the next.
 */
export async function lookUp(options: LookupOptions): Promise<FoundPeer[]> {
  const { key, seeds, query, lateness = () => 0, signal } = options
  const target = coordinate(key)
  const candidates = new Map<string, Candidate>()
  let queries = 0
  const pause = new Pause()

  function consider(lead: Lead, namer?: Candidate): void {
    const name = lead.id.toString()
    const candidate = candidates.get(name) ?? {
      id: lead.id,
      distance: coordinate(lead.id.toMultihash().bytes) ^ target,
      state: 'new',
      namedBy: new Set(),
      leads: [],
      leadsTried: 0,
      addressesTried: new Set(),
      dialledAt: [],
    }
    candidates.set(name, candidate)
    candidate.leads.push(lead)
    if (namer) candidate.namedBy.add(namer)
  }

  async function ask(candidate: Candidate): Promise<void> {
    queries++
    if (candidate.leadsTried === 0) takeNewAddresses(candidate)
    candidate.state = 'asked'
    const multiaddrs = candidate.dialledAt
    try {
      const leads = await query({ id: candidate.id, multiaddrs })
      for (const lead of leads.slice(0, CLOSEST_COUNT + 1)) consider(lead, candidate)
      candidate.state = 'answered'
    } catch {
      // It may have been asked again meanwhile, at other addresses.
      if (candidate.dialledAt === multiaddrs) candidate.state = 'failed'
    }
    pause.wake()
  }

  /** Asks whom it can, and returns whether there is anything to wait for. */
  function advance(): boolean {
    const all = [...candidates.values()]
    // On a small network no other peer can stand in for a slow one.
    const limit = all.length < CLOSEST_COUNT ? SMALL_NETWORK_LATENESS : 1
    for (const candidate of all) {
      if (
        candidate.state === 'asked' &&
        lateness({ id: candidate.id, multiaddrs: candidate.dialledAt }) >= limit
      )
        candidate.state = 'overdue'
      // One peer's false addresses for another must not rule that one out.
      if (isSilent(candidate) && takeNewAddresses(candidate)) candidate.state = 'new'
    }
    const count = (among: Candidate[], state: Candidate['state']): number =>
      among.filter((one) => one.state === state).length
    const front = frontOf(all)
    let running = count(all, 'asked')
    for (const candidate of front) {
      if (running === CONCURRENT_QUERIES || queries === MOST_QUERIES) break
      if (candidate.state !== 'new') continue
      running++
      void ask(candidate)
    }
    if (running > 0 && count(front, 'new') + count(front, 'asked') > 0) return true
    // When most are slow, the cause is likely at this end, and they are waited for after all.
    const nearest = all.toSorted(byDistance).slice(0, CLOSEST_COUNT)
    return count(nearest, 'overdue') > count(front, 'answered')
  }

  signal.throwIfAborted()
  setMaxListeners(0, signal)
  for (const seed of seeds) consider(seed)
  while (advance()) {
    await pause.wait(LATENESS_CHECK_MS, { signal })
    signal.throwIfAborted()
  }
  const heardOf = [...candidates.values()].filter(
    (one) => one.state === 'answered' || isSilent(one),
  )
  return frontOf(heardOf).map((peer) => ({
    id: peer.id,
    multiaddrs: peer.dialledAt,
    isSilent: isSilent(peer),
  }))
}

/** The closest 20, less the silent ones that few vouch for: anyone can invent those. */
function frontOf(candidates: Candidate[]): Candidate[] {
  const sorted = candidates.toSorted(byDistance)
  const answered = sorted.filter(({ state }) => state === 'answered').slice(0, CLOSEST_COUNT)
  const quorum = Math.max(LEAST_MENTIONS, (answered.length + 1) / 2)
  const isReal = ({ namedBy }: Candidate): boolean =>
    answered.filter((peer) => namedBy.has(peer)).length >= quorum
  return sorted.filter((peer) => !isSilent(peer) || isReal(peer)).slice(0, CLOSEST_COUNT)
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

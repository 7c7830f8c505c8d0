import { Backoff, Loop } from '../../runtime/loop.js'
import { clientOf } from '../dht/client.js'
import type { DhtNode } from '../node/node.js'
import { recordsFromOwner } from './owner.js'
import { isNewer, type NameRecord, type SignedRecord, toNameRecord } from './record.js'
import { fromServers, NameNotFoundError, whyOwnerIsSilent } from './resolve.js'
import type { Named } from './target.js'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000
/** A record's TTL says when to ask again, within these bounds. */
const SHORTEST_POLL_MS = 5_000
const LONGEST_POLL_MS = 60_000
/** Two polls, and their lookups. */
const FRESH_FOR_MS = 150_000

export type Teller = 'owner' | 'servers'

interface WatchOptions {
  signal: AbortSignal
  /** How often the owner is asked again, which also shows that it still answers. Default: a minute. */
  repeatMs?: number
  /** Each valid record that is heard, with repeats and older ones. It may throw to refuse one. */
  onRecord(record: NameRecord, isNews: boolean, from: Teller): void
  /** The name gives no usable record. Not again for the same reason, until a record was heard. */
  onProblem?(error: Error): void
}

export interface NameLink {
  /** `'direct'`: the share is connected. `'dht'`: it is not, and DHT servers give its name's record. */
  link: 'direct' | 'dht' | 'none'
  lastHeardAtMs: number | undefined
  /** Why the name cannot be looked up now. */
  problem: string | undefined
}

interface NameWatcher {
  /** Until the abort. */
  run(): Promise<void>
  /** Takes a record that was found in another way. */
  hear(record: SignedRecord, from: Teller): void
  /** The owner has not failed to answer, or the first lookup at the servers has not ended. */
  mayHearSoon(hasServers: boolean): boolean
  status(): NameLink
}

/**
 * Follows a name, and knows whether it would hear the next record. Its owner tells of one at once, and
 * needs no DHT if its address is given. The DHT is asked too, for when the owner is out of reach or is no share.
 */
export function nameWatcher(node: DhtNode, target: Named, options: WatchOptions): NameWatcher {
  const { signal, repeatMs = LONGEST_POLL_MS, onRecord, onProblem } = options
  let newest: SignedRecord | undefined
  let heard: { atMs: number; freshUntilMs: number; wasOwner: boolean } | undefined
  let problem: string | undefined
  let isOwnerSilent = false
  let hasPolled = false
  /** Why the servers give no record. */
  let unfound: Error | undefined

  function report(error: Error): void {
    if (error.message !== problem) onProblem?.(error)
    problem = error.message
  }

  function hear(record: SignedRecord, from: Teller): void {
    if (signal.aborted) return
    if (newest === undefined || isNewer(record, newest)) newest = record
    try {
      onRecord(toNameRecord(target.name, record), record === newest, from)
      const wasOwner = from === 'owner' || heard?.wasOwner === true
      heard = { atMs: Date.now(), freshUntilMs: performance.now() + FRESH_FOR_MS, wasOwner }
      problem = undefined
    } catch (error) {
      // Not thrown: the lookup itself has worked, and asking again sooner would give the same.
      if (!isNewer(newest, record)) report(error as Error)
    }
  }

  function link(): NameLink['link'] {
    if (heard === undefined) return 'none'
    // A relayed connection without limits carries the records as well as a direct one.
    const isDirect = node.getConnections(target.name).some(({ limits }) => limits === undefined)
    if (heard.wasOwner && isDirect) return 'direct'
    const isFresh = problem === undefined && performance.now() < heard.freshUntilMs
    return isFresh && node.getPeers().length > 0 ? 'dht' : 'none'
  }

  function repeat(
    pass: (retry: Backoff) => Promise<number>,
    onOutage: (error: Error) => void,
  ): Promise<void> {
    const retry = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS)
    const onFailure = (error: unknown, failures: number): void => {
      if (failures === 1) onOutage(error as Error)
    }
    return new Loop({ signal, retry, onFailure }, () => pass(retry)).done
  }

  async function poll(): Promise<number> {
    const record = await fromServers(node, target, signal)
    hasPolled = true
    unfound = undefined
    hear(record, 'servers')
    return Math.min(Math.max(record.ttlMs, SHORTEST_POLL_MS), LONGEST_POLL_MS)
  }

  async function listen(retry: Backoff): Promise<number> {
    if (target.address === undefined) await clientOf(node.services.dht).untilServerKnown(signal)
    for await (const record of recordsFromOwner(node, target, signal, repeatMs)) {
      hear(record, 'owner')
      isOwnerSilent = false
      retry.reset()
    }
    if (heard === undefined && unfound) report(unfound)
    return 0
  }

  async function run(): Promise<void> {
    await Promise.all([
      repeat(poll, (error) => {
        hasPolled = true
        unfound = error
        // A share that has just started answers before the servers have its record.
        if (isOwnerSilent) report(error)
      }),
      repeat(listen, (cause) => {
        isOwnerSilent = true
        if (target.address)
          report(new NameNotFoundError(whyOwnerIsSilent(target, cause), { cause }))
        else if (unfound) report(unfound)
      }),
    ])
  }

  function mayHearSoon(hasServers: boolean): boolean {
    if (hasServers) return !isOwnerSilent || !hasPolled
    return target.address !== undefined && !isOwnerSilent
  }

  return {
    run,
    hear,
    mayHearSoon,
    status: () => ({ link: link(), lastHeardAtMs: heard?.atMs, problem }),
  }
}

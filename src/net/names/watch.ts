import { Backoff, Loop } from '../../runtime/loop.js'
import { clientOf } from '../dht/client.js'
import type { DhtNode } from '../node/node.js'
import { recordsFromOwner } from './owner.js'
import { isNewer, type NameRecord, type SignedRecord, toNameRecord } from './record.js'
import { fromServers, NameNotFoundError, whyOwnerIsSilent } from './resolve.js'
import type { NameTarget } from './target.js'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000
/** A record's TTL says when to ask again, within these bounds. */
const SHORTEST_POLL_MS = 5_000
const LONGEST_POLL_MS = 60_000

interface WatchOptions {
  signal: AbortSignal
  /** No record with a lower sequence number is reported. */
  after?: bigint
  /** How often the owner is asked again, which also shows that it still answers. Default: a minute. */
  repeatMs?: number
  /** The first record found, and each newer one. A newer one may have the same root. */
  onRecord?(record: NameRecord): void
  /** A valid record was heard, new or not. */
  onHeard?(record: NameRecord, from: 'owner' | 'servers'): void
  /** The servers have no usable record, or the given address gives none. Once for each outage. */
  onProblem?(error: Error): void
}

/**
 * Follows a name until the abort. Its owner tells of a new record at once, and needs no DHT if its
 * address is given. The DHT is asked too, for when the owner is out of reach or is no share.
 */
export async function watchName(
  node: DhtNode,
  target: Pick<NameTarget, 'name' | 'address'>,
  { signal, after = 0n, repeatMs = LONGEST_POLL_MS, onRecord, onHeard, onProblem }: WatchOptions,
): Promise<void> {
  let newest: SignedRecord | undefined
  let isOwnerAnswering = false

  function hear(record: SignedRecord, from: 'owner' | 'servers'): void {
    if (signal.aborted) return
    const isNews = record.sequence >= after && isNewer(record, newest)
    if (isNews) newest = record
    let usable: NameRecord
    try {
      usable = toNameRecord(target.name, record)
    } catch (error) {
      // The lookup itself has worked, and asking again sooner would give the same.
      if (isNews) onProblem?.(error as Error)
      return
    }
    onHeard?.(usable, from)
    if (isNews) onRecord?.(usable)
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
    hear(record, 'servers')
    return Math.min(Math.max(record.ttlMs, SHORTEST_POLL_MS), LONGEST_POLL_MS)
  }

  async function listen(retry: Backoff): Promise<number> {
    if (target.address === undefined) await clientOf(node.services.dht).untilServerKnown(signal)
    for await (const record of recordsFromOwner(node, target, signal, repeatMs)) {
      hear(record, 'owner')
      isOwnerAnswering = true
      retry.reset()
    }
    return 0
  }

  await Promise.all([
    repeat(poll, (error) => {
      if (target.address === undefined || !isOwnerAnswering) onProblem?.(error)
    }),
    repeat(listen, (cause) => {
      isOwnerAnswering = false
      if (target.address === undefined) return
      onProblem?.(new NameNotFoundError(whyOwnerIsSilent(target, cause), { cause }))
    }),
  ])
}

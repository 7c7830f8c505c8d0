import { setTimeout as sleep } from 'node:timers/promises'
import type { DhtNode } from '../node/dht-node.js'
import { recordsFromOwner } from './owner.js'
import { isNewer, type NameRecord, type SignedRecord, toNameRecord } from './record.js'
import { fromServers, NameNotFoundError, whyOwnerIsSilent } from './resolve.js'
import { NameServers } from './servers.js'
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
  /** The first record found, and each newer one. A newer one may have the same root. */
  onRecord?(record: NameRecord): void
  /** A valid record was heard, new or not. */
  onHeard?(record: NameRecord, from: 'owner' | 'servers'): void
  /** The servers have no usable record, or the given address gives none. Once for each outage. */
  onProblem?(error: Error): void
}

/**
 * Follows a name until the abort. Its owner tells of a new record at once, and the DHT is asked
 * about once a minute, for when the owner is out of reach or is no share.
 */
export async function watchName(
  node: DhtNode,
  target: Pick<NameTarget, 'name' | 'address'>,
  { signal, after = 0n, onRecord, onHeard, onProblem }: WatchOptions,
): Promise<void> {
  const servers = new NameServers(node.services.dht, target.name)
  let newest: SignedRecord | undefined

  function hear(record: SignedRecord, from: 'owner' | 'servers'): void {
    if (signal.aborted) return
    const usable = toNameRecord(target.name, record)
    onHeard?.(usable, from)
    if (record.sequence < after || !isNewer(record, newest)) return
    newest = record
    onRecord?.(usable)
  }

  /** `attempt` calls `worked` to end an outage. */
  async function repeat(
    attempt: (worked: () => void) => Promise<void>,
    onOutage: (error: Error) => void,
  ): Promise<void> {
    let failures = 0
    const worked = (): void => {
      failures = 0
    }
    while (!signal.aborted) {
      await attempt(worked).catch((error) => {
        if (failures === 0 && !signal.aborted) onOutage(error)
        const waitMs = Math.min(FIRST_RETRY_MS * 2 ** failures++, LONGEST_RETRY_MS)
        return sleep(waitMs, undefined, { signal }).catch(() => {})
      })
    }
  }

  async function poll(worked: () => void): Promise<void> {
    const record = await fromServers(servers, target, signal)
    hear(record, 'servers')
    worked()
    const waitMs = Math.min(Math.max(record.ttlMs, SHORTEST_POLL_MS), LONGEST_POLL_MS)
    await sleep(waitMs, undefined, { signal })
  }

  async function listen(worked: () => void): Promise<void> {
    if (target.address === undefined) await servers.untilAnyKnown(signal)
    for await (const record of recordsFromOwner(node, target, signal)) {
      hear(record, 'owner')
      worked()
    }
  }

  await Promise.all([
    repeat(poll, (error) => onProblem?.(error)),
    repeat(listen, (cause) => {
      if (target.address === undefined) return
      onProblem?.(new NameNotFoundError(whyOwnerIsSilent(target, cause), { cause }))
    }),
  ])
}

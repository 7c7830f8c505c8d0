import { setTimeout as sleep } from 'node:timers/promises'
import type { IdentifyResult } from '@libp2p/interface'
import { equals } from 'multiformats/bytes'
import { Backoff, Loop } from '../../runtime/loop.js'
import { CLOSEST_COUNT } from '../dht/lookup.js'
import { internalsOf } from '../internals.js'
import { inBackground } from '../nat/context.js'
import type { DhtNode } from '../node/node.js'
import { isNewer, type NameRecord, newestOf, type SignedRecord } from './record.js'
import { NameServers } from './servers.js'

/** Servers drop a record 36 or 48 hours after they got it, whatever its own expiry. */
const RENEW_INTERVAL_MS = 4 * 3_600_000
/** Between renewals, the record goes only to those of the closest servers that lack it. */
const CHECK_INTERVAL_MS = 15 * 60_000
const FIRST_RETRY_MS = 1_000
/** Servers that are met within this time share one check, and have entered the routing table. */
const MEETING_DELAY_MS = 500

export interface KeeperStatus {
  /** How many of the closest servers had the present record at the last check. */
  servers: number
  /** How many were asked. Undefined until the present record's first check. */
  asked: number | undefined
  expiresAtMs: number | undefined
}

interface KeeperOptions {
  /** Ends the keeping. */
  signal: AbortSignal
  /** A server has a newer record than the one that is kept. That one is then sent to nobody. */
  onNewer?(record: SignedRecord): void
  onChecked?(record: NameRecord, status: KeeperStatus): void
}

/** Keeps one name's record at the servers closest to it, until it expires. It needs no key. */
export class NameKeeper {
  readonly #node: DhtNode
  readonly #options: KeeperOptions
  readonly #loop: Loop
  #record: NameRecord | undefined
  #held: Pick<KeeperStatus, 'servers' | 'asked'> = { servers: 0, asked: undefined }
  #renewedAtMs = -Infinity
  readonly #retry = new Backoff(FIRST_RETRY_MS, CHECK_INTERVAL_MS)

  constructor(node: DhtNode, options: KeeperOptions) {
    const { signal } = options
    const { protocol, routingTable } = internalsOf(node.services.dht)
    this.#node = node
    this.#options = options
    const log = node.logger.forComponent('softstate:names')
    this.#loop = inBackground({ signal, log }, () => this.#check())
    // On a small network every server should have the record, also one that restarted empty.
    const meeting = new Loop({ signal, firstDelayMs: Infinity, unref: true }, async () => {
      await sleep(MEETING_DELAY_MS, undefined, { signal })
      if (routingTable.size < CLOSEST_COUNT) this.#loop.wake()
      return Infinity
    })
    const onIdentified = ({ detail }: CustomEvent<IdentifyResult>): void => {
      if (detail.protocols.includes(protocol)) meeting.wake()
    }
    node.addEventListener('peer:identify', onIdentified, { signal })
  }

  /** A record that is no newer than the one that is kept changes nothing. */
  keep(record: NameRecord): void {
    if (!isNewer(record, this.#record)) return
    if (record.sequence !== this.#record?.sequence) this.#held = { servers: 0, asked: undefined }
    this.#record = record
    this.#loop.wake()
  }

  status(): KeeperStatus {
    const expiresAtMs = this.#record?.expiresAtMs
    const isLive = expiresAtMs !== undefined && Date.now() < expiresAtMs
    return { ...this.#held, ...(!isLive && { servers: 0 }), expiresAtMs }
  }

  async #check(): Promise<number> {
    const { signal, onNewer, onChecked } = this.#options
    if (this.#record === undefined || Date.now() >= this.#record.expiresAtMs) {
      return CHECK_INTERVAL_MS
    }
    const servers = new NameServers(this.#node.services.dht, this.#record.name)
    const answers = await servers.ask(signal)
    // Read after the lookup, so that a run of edits cannot keep every record from going out.
    const record = this.#record
    const newest = newestOf(answers.map((answer) => answer.record))
    // A js server would let the older record replace it.
    if (newest !== undefined && isNewer(newest, record)) {
      this.#held = { servers: 0, asked: answers.length }
      onNewer?.(newest)
      return CHECK_INTERVAL_MS
    }

    // By the wall clock, which also runs while the machine sleeps.
    const isRenewal = Math.abs(Date.now() - this.#renewedAtMs) >= RENEW_INTERVAL_MS
    const storing = answers.map(async ({ server, record: held }) => {
      const hasIt = !isRenewal && held !== undefined && equals(held.bytes, record.bytes)
      return hasIt || (await servers.put(server, record, signal))
    })
    const holders = (await Promise.all(storing)).filter(Boolean).length
    signal.throwIfAborted()
    if (record.sequence === this.#record.sequence) {
      this.#held = { servers: holders, asked: answers.length }
      onChecked?.(record, this.status())
    }
    if (holders === 0) return this.#retry.next()
    this.#retry.reset()
    if (isRenewal) this.#renewedAtMs = Date.now()
    return CHECK_INTERVAL_MS
  }
}

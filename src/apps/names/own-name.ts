import type { PrivateKey } from '@libp2p/interface'
import { type KeeperStatus, NameKeeper } from '../../net/names/keeper.js'
import { serveOwnName } from '../../net/names/owner.js'
import { type SignedRecord, signNameRecord } from '../../net/names/record.js'
import type { DhtNode } from '../../net/node/node.js'
import { counted } from '../../runtime/words.js'
import type { Announcement } from '../feed/announcement.js'

const LONGEST_SIGNING_INTERVAL_MS = 4 * 3_600_000
/** So that a record outlasts two renewals that fail. */
const SIGNINGS_PER_LIFETIME = 3
/** A record expires by the wall clock, which a timer does not follow through sleep or a correction. */
const CLOCK_CHECK_MS = 30_000

export interface NamingStatus extends KeeperStatus {
  /** Of the present record: the root's version, or a later number after a restart. */
  sequence: number | undefined
}

interface NamePublisherInit {
  node: DhtNode
  privateKey: PrivateKey
  lifetimeMs: number
  signal: AbortSignal
  /** A server has a record of this name with a higher number, so the root needs one above that. */
  onOutranked(sequence: number): void
  /** Once for each root that a server has taken. */
  onNamed(root: string, servers: number): void
  onFault(error: unknown): void
}

/** Points the node's name at a folder's root, and signs the record anew long before it expires. */
export class NamePublisher {
  readonly #init: NamePublisherInit
  readonly #keeper: NameKeeper
  readonly #tellReaders: (record: SignedRecord) => void
  #current: { root: string; sequence: number } | undefined
  #namedSequence: bigint | undefined
  #timer: NodeJS.Timeout | undefined

  static async open(init: NamePublisherInit): Promise<NamePublisher> {
    return new NamePublisher(init, await serveOwnName(init.node))
  }

  private constructor(init: NamePublisherInit, tellReaders: (record: SignedRecord) => void) {
    const { node, signal, onFault } = init
    this.#init = init
    this.#tellReaders = tellReaders
    this.#keeper = new NameKeeper(node, {
      signal,
      onNewer({ sequence }) {
        if (sequence < Number.MAX_SAFE_INTEGER / 2) init.onOutranked(Number(sequence))
        else onFault(new Error(`another program published it with sequence number ${sequence}`))
      },
      onChecked: ({ root, sequence }, { servers, asked = 0 }) => {
        if (servers === 0 && asked > 0) {
          onFault(new Error(`${counted(asked, 'DHT server')} refused its IPNS record`))
        }
        if (servers === 0 || sequence === this.#namedSequence) return
        this.#namedSequence = sequence
        init.onNamed(`${root}`, servers)
      },
    })
    signal.addEventListener('abort', () => clearTimeout(this.#timer))
  }

  /** Call it once the announcement is on disk, so that no kill gives one number two roots. */
  publish({ root, version, renewed }: Announcement): void {
    // `renewed` outranks the versions that a restored backup has forgotten.
    this.#current = { root, sequence: renewed ?? version }
    this.#sign()
  }

  status(): NamingStatus {
    return { sequence: this.#current?.sequence, ...this.#keeper.status() }
  }

  #sign(): void {
    const { privateKey, lifetimeMs, signal, onFault } = this.#init
    const current = this.#current
    if (current === undefined || signal.aborted) return
    clearTimeout(this.#timer)
    const waitMs = Math.min(lifetimeMs / SIGNINGS_PER_LIFETIME, LONGEST_SIGNING_INTERVAL_MS)
    const signedAtMs = Date.now()
    const signIfDue = (): void => {
      const leftMs = waitMs - Math.abs(Date.now() - signedAtMs)
      if (leftMs <= 0) this.#sign()
      else this.#timer = setTimeout(signIfDue, Math.min(leftMs, CLOCK_CHECK_MS))
    }
    this.#timer = setTimeout(signIfDue, Math.min(waitMs, CLOCK_CHECK_MS))
    signNameRecord(privateKey, { ...current, lifetimeMs }).then((record) => {
      if (current !== this.#current) return
      this.#tellReaders(record)
      this.#keeper.keep(record)
    }, onFault)
  }
}

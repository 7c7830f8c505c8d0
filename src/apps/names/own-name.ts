import { join } from 'node:path'
import type { PrivateKey } from '@libp2p/interface'
import type { CID } from 'multiformats/cid'
import { type KeeperStatus, NameKeeper } from '../../net/names/keeper.js'
import { NAME_PROTOCOL, serveOwnName } from '../../net/names/owner.js'
import { type SignedRecord, signNameRecord } from '../../net/names/record.js'
import { nameOf } from '../../net/names/target.js'
import type { DhtNode } from '../../net/node/node.js'
import { describeError } from '../../runtime/errors.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { counted } from '../../runtime/words.js'
import { type SavedVersion, VERSION_FILE } from './version-file.js'

const LONGEST_SIGNING_INTERVAL_MS = 4 * 3_600_000
/** So that a record outlasts two renewals that fail. */
const SIGNINGS_PER_LIFETIME = 3
/** A record expires by the wall clock, which a timer does not follow through sleep or a correction. */
const CLOCK_CHECK_MS = 30_000

export type OwnNameEvent =
  /** A DHT server has taken the record that points the name at this root. */
  | { type: 'named'; name: string; root: string; servers: number }
  /** `feed`: a new version cannot be saved or signed. `name`: DHT servers do not take its record. */
  | { type: 'fault'; source: 'feed' | 'name'; reason: string }

export interface OwnNameStatus {
  /** `/ipns/<name>` leads to the newest root. */
  name: string
  /** `sequence` is the root's version, or a later number after a restart. */
  naming: KeeperStatus & { sequence: number | undefined }
  /** `followers` are the connected peers that are told of each record. */
  feed: { version: number | undefined; followers: number }
}

interface OwnNameInit {
  node: DhtNode
  privateKey: PrivateKey
  stateDir: string
  lifetimeMs: number
  life: Pick<Lifetime<OwnNameEvent>, 'signal' | 'emit' | 'defer'>
}

/** Points a node's name at a root: numbers each version, signs it, and signs anew long before the expiry. */
export class OwnName {
  readonly #init: OwnNameInit
  readonly #keeper: NameKeeper
  readonly #tellReaders: (record: SignedRecord) => void
  readonly #loop: Loop
  #root: string | undefined
  #saved: SavedVersion | undefined
  /** The highest number that is known to be used up, here or by a run that the state has forgotten. */
  #spentSequence: number
  #signed: { sequence: number; atMs: number } | undefined
  #namedSequence: bigint | undefined

  /** @throws If the saved version is damaged or newer. */
  static async open(init: OwnNameInit): Promise<OwnName> {
    const saved = await readRecordFile(versionPath(init), VERSION_FILE)
    return new OwnName(init, saved, await serveOwnName(init.node))
  }

  private constructor(
    init: OwnNameInit,
    saved: SavedVersion | undefined,
    tellReaders: (record: SignedRecord) => void,
  ) {
    const { signal, emit } = init.life
    this.#init = init
    this.#saved = saved
    this.#spentSequence = sequenceOf(saved)
    this.#tellReaders = tellReaders
    this.#keeper = new NameKeeper(init.node, {
      signal,
      onNewer: ({ sequence }) => this.#outrank(sequence),
      onChecked: ({ root, sequence }, { servers, asked }) => {
        if (servers === 0 && asked)
          this.#fault(`${counted(asked, 'DHT server')} refused its IPNS record`)
        if (servers === 0 || sequence === this.#namedSequence) return
        this.#namedSequence = sequence
        emit({ type: 'named', name: nameOf(init.node.peerId), root: `${root}`, servers })
      },
    })
    const onFailure = (error: unknown): void =>
      emit({ type: 'fault', source: 'feed', reason: describeError(error) })
    const retry = new Backoff(1_000, 60_000)
    this.#loop = new Loop({ signal, retry, onFailure }, () => this.#signIfDue())
    init.life.defer(() => this.#loop.done)
  }

  publish(root: CID): void {
    this.#root = `${root}`
    this.#loop.wake()
  }

  status(): OwnNameStatus {
    const { node } = this.#init
    const followers = node
      .getConnections()
      .filter(({ streams }) => streams.some(({ protocol }) => protocol === NAME_PROTOCOL)).length
    return {
      name: nameOf(node.peerId),
      naming: { sequence: this.#signed?.sequence, ...this.#keeper.status() },
      feed: { version: this.#saved?.version, followers },
    }
  }

  /** A server has a number that an earlier run drew from a clock that was ahead. */
  #outrank(sequence: bigint): void {
    if (sequence < Number.MAX_SAFE_INTEGER / 2) {
      this.#spentSequence = Math.max(this.#spentSequence, Number(sequence))
      this.#loop.wake()
    } else this.#fault(`another program published it with sequence number ${sequence}`)
  }

  #fault(reason: string): void {
    this.#init.life.emit({ type: 'fault', source: 'name', reason })
  }

  async #signIfDue(): Promise<number> {
    const { privateKey, lifetimeMs } = this.#init
    const root = this.#root
    if (root === undefined) return Infinity
    const sequence = await this.#sequenceFor(root)
    const intervalMs = Math.min(lifetimeMs / SIGNINGS_PER_LIFETIME, LONGEST_SIGNING_INTERVAL_MS)
    const ageMs = this.#signed?.sequence === sequence ? Date.now() - this.#signed.atMs : Infinity
    if (Math.abs(ageMs) < intervalMs) return Math.min(intervalMs - ageMs, CLOCK_CHECK_MS)
    const atMs = Date.now()
    const record = await signNameRecord(privateKey, { root, sequence, lifetimeMs })
    this.#signed = { sequence, atMs }
    this.#tellReaders(record)
    this.#keeper.keep(record)
    return Math.min(intervalMs, CLOCK_CHECK_MS)
  }

  /** A new number is on disk before it is signed, so that no kill gives one number two roots. */
  async #sequenceFor(root: string): Promise<number> {
    const saved = this.#saved
    if (saved?.root === root && sequenceOf(saved) > this.#spentSequence) return sequenceOf(saved)
    // The saved version outlasts a clock that steps back, and the clock a file that is lost or old.
    const sequence = Math.max(sequenceOf(saved) + 1, this.#spentSequence + 1, Date.now())
    const next =
      saved?.root === root ? { ...saved, renewed: sequence } : { version: sequence, root }
    await writeRecordFile(versionPath(this.#init), VERSION_FILE, next)
    this.#saved = next
    return sequence
  }
}

const versionPath = ({ stateDir }: OwnNameInit): string => join(stateDir, 'root-version.json')

const sequenceOf = (saved: SavedVersion | undefined): number =>
  saved?.renewed ?? saved?.version ?? 0

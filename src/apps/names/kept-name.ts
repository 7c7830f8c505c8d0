import { type Datastore, Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import { type KeeperStatus, NameKeeper } from '../../net/names/keeper.js'
import { isNewer, type NameRecord, readNameRecord, toNameRecord } from '../../net/names/record.js'
import { type NameTarget, nameOf } from '../../net/names/target.js'
import type { DhtNode } from '../../net/node/node.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Loop } from '../../runtime/loop.js'
import { VersionedJson } from '../../runtime/versioned-json.js'
import { NameFollower } from './name-follower.js'

export type Pointer = Pick<NameRecord, 'root' | 'path'>

/** `record` is the signed record, in base64. */
const SAVED = new VersionedJson<{ sequence: string; root: string; path: string[]; record: string }>(
  {
    version: 1,
    parse({ sequence, root, path, record }) {
      const isPath = Array.isArray(path) && path.every((name) => typeof name === 'string')
      if (!isPath || typeof record !== 'string') return undefined
      return {
        sequence: `${BigInt(sequence as string)}`,
        root: `${CID.parse(`${root}`)}`,
        path,
        record,
      }
    },
  },
)

/** The name cannot be looked up for now. Once for each outage. */
export type KeptNameEvent = { type: 'name-not-found'; reason: string }

/** How the name's record is kept. `problem` says why the name cannot be looked up now. */
export type KeptNameStatus = KeeperStatus & { problem: string | undefined }

interface KeptNameInit {
  node: DhtNode
  target: NameTarget
  store: Datastore
  life: Pick<Lifetime<KeptNameEvent>, 'signal' | 'emit' | 'spawn'>
  /** Never with an older version than before, in this run or an earlier one. */
  onVersion(version: Pointer): void
}

/** Follows another node's name, and keeps its newest record on disk, and at the servers while it is valid. */
export class KeptName {
  readonly #init: KeptNameInit
  readonly #key: Key
  readonly #keeper: NameKeeper
  readonly #follower: NameFollower
  readonly #saving: Loop
  #newest: NameRecord | undefined
  #leastSequence = 0n

  constructor(init: KeptNameInit) {
    const { node, target, life } = init
    const { signal } = life
    this.#init = init
    // One for each name ever held, so that coming back to a name cannot lead to an older version.
    this.#key = new Key(`/mirror/name/${nameOf(target.name)}`)
    this.#keeper = new NameKeeper(node, {
      signal,
      onNewer: (record) => this.#hear(toNameRecord(target.name, record)),
    })
    this.#follower = new NameFollower({
      node,
      target,
      signal,
      onRecord: (record) => this.#hear(record),
      onProblem: ({ message }) => life.emit({ type: 'name-not-found', reason: message }),
    })
    this.#saving = new Loop({ signal, firstDelayMs: Infinity }, () => this.#save())
    life.spawn(() => this.#saving.done)
  }

  /** Takes up where the last run ended, so that the holder works with the origin down. */
  async restore(): Promise<void> {
    const { store, target, onVersion } = this.#init
    const saved = await SAVED.get(store, this.#key)
    if (saved === undefined) return
    this.#leastSequence = BigInt(saved.sequence)
    onVersion({ root: CID.parse(saved.root), path: saved.path })
    const bytes = Buffer.from(saved.record, 'base64')
    // The record may have expired.
    this.#newest = await readNameRecord(target.name, bytes).catch(() => undefined)
    if (this.#newest) this.#keeper.keep(this.#newest)
  }

  /** Until the abort. */
  follow(): Promise<void> {
    return this.#follower.run()
  }

  status(): KeptNameStatus {
    return { ...this.#keeper.status(), problem: this.#follower.status().problem }
  }

  #hear(record: NameRecord): void {
    if (record.sequence < this.#leastSequence || !isNewer(record, this.#newest)) return
    this.#newest = record
    this.#keeper.keep(record)
    this.#saving.wake()
  }

  /** A record is saved before it is acted on, or a kill could make the holder forget what it has in place. */
  async #save(): Promise<number> {
    const { root, path, sequence, bytes } = this.#newest as NameRecord
    const record = Buffer.from(bytes).toString('base64')
    const saved = { sequence: `${sequence}`, root: `${root}`, path, record }
    await SAVED.put(this.#init.store, this.#key, saved)
    this.#init.onVersion({ root, path })
    return Infinity
  }
}

import { CID } from 'multiformats/cid'
import { NameKeeper } from '../../net/names/keeper.js'
import { isNewer, type NameRecord, readNameRecord, toNameRecord } from '../../net/names/record.js'
import { type NameTarget, nameOf } from '../../net/names/target.js'
import { watchName } from '../../net/names/watch.js'
import type { DhtNode } from '../../net/node/node.js'
import type { MirrorState } from '../mirror/state.js'
import type { MirrorStatus } from '../mirror/types.js'

interface NameFollowerInit {
  node: DhtNode
  target: NameTarget
  state: MirrorState
  signal: AbortSignal
  /** Never with an older version than before, in this run or an earlier one. */
  onVersion(version: Pick<NameRecord, 'root' | 'path'>): void
  onProblem(reason: string): void
  fail(error: unknown): void
}

/** Follows a name, and keeps its newest signed record at the servers for as long as that is valid. */
export class NameFollower {
  readonly #init: NameFollowerInit
  readonly #keeper: NameKeeper
  #newest: NameRecord | undefined
  #leastSequence = 0n
  #problem: string | undefined
  #saving = Promise.resolve()

  constructor(init: NameFollowerInit) {
    const { node, signal, target } = init
    this.#init = init
    this.#keeper = new NameKeeper(node, {
      signal,
      onNewer: (record) => this.#hear(toNameRecord(target.name, record)),
    })
  }

  /** Takes up where the last run ended, so that the mirror works with the origin down. */
  async restore(): Promise<void> {
    const { state, target, onVersion } = this.#init
    const saved = await state.name(nameOf(target.name))
    if (saved === undefined) return
    this.#leastSequence = BigInt(saved.sequence)
    onVersion({ root: CID.parse(saved.root), path: saved.path })
    // It may have expired.
    this.#newest = await readNameRecord(target.name, Buffer.from(saved.record, 'base64')).catch(
      () => undefined,
    )
    if (this.#newest) this.#keeper.keep(this.#newest)
  }

  /** Until the abort. */
  async follow(): Promise<void> {
    const { node, target, signal, onProblem } = this.#init
    await watchName(node, target, {
      signal,
      after: this.#leastSequence,
      onRecord: (record) => this.#hear(record),
      onHeard: () => {
        this.#problem = undefined
      },
      onProblem: ({ message }) => {
        this.#problem = message
        onProblem(message)
      },
    })
    await this.#saving
  }

  status(): NonNullable<MirrorStatus['naming']> {
    return { ...this.#keeper.status(), problem: this.#problem }
  }

  /** It is saved before it is acted on, or a kill could make the mirror forget what it has in place. */
  #hear(record: NameRecord): void {
    const { state, target, onVersion, fail } = this.#init
    if (record.sequence < this.#leastSequence || !isNewer(record, this.#newest)) return
    this.#newest = record
    this.#keeper.keep(record)
    const { root, path, sequence, bytes } = record
    const saved = {
      sequence: `${sequence}`,
      root: `${root}`,
      path,
      record: Buffer.from(bytes).toString('base64'),
    }
    this.#saving = this.#saving
      .then(async () => {
        if (record !== this.#newest) return
        await state.saveName(nameOf(target.name), saved)
        onVersion(record)
      })
      .catch(fail)
  }
}

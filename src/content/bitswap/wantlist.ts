import { CID } from 'multiformats/cid'
import { type BlockId, idOfMultihash } from '../unixfs/block.js'
import { decodeRequest } from './messages.js'

/** Peers ask all their neighbours for what they seek, so most of these will never be met. */
export const MOST_UNMET_WANTS = 1_024
/** Only a CID with its block inlined is longer than a hundred bytes. */
const LONGEST_CID_BYTES = 2_048
/** An estimate of what a map's entry and its string cost, besides the string's characters. */
const ENTRY_BYTES = 96
const WANTS_BYTES = 1
const SEND_DONT_HAVE = 2

export interface Want {
  cid: CID
  id: BlockId
  wantsBytes: boolean
  sendDontHave: boolean
}

const keyOf = (cid: Uint8Array): string => Buffer.from(cid).toString('latin1')

function flagsOf({ wantsBytes, sendDontHave }: Omit<Want, 'cid' | 'id'>): number {
  return (wantsBytes ? WANTS_BYTES : 0) | (sendDontHave ? SEND_DONT_HAVE : 0)
}

/** What one peer has asked for and not been given yet, oldest first. */
export class Wantlist {
  /** About how much memory the waiting wants take. */
  bytes = 0
  readonly #waiting = new Map<string, number>()
  /** Kept between takes: a new iterator would step over every deleted entry again. */
  #oldest: Iterator<[string, number]> | undefined
  readonly #unmet = new Map<string, { id: BlockId; flags: number }>()

  /** The wants that wait for an answer. */
  get size(): number {
    return this.#waiting.size
  }

  get hasUnmet(): boolean {
    return this.#unmet.size > 0
  }

  /** @throws For a malformed message. */
  apply(message: Uint8Array): void {
    const { entries, full } = decodeRequest(message)
    if (full) {
      this.#unmet.clear()
      for (const key of this.#waiting.keys()) this.#forget(key)
    }
    for (const { cid, cancel, asksIfHeld, sendDontHave } of entries) {
      if (cid.length > LONGEST_CID_BYTES) throw new RangeError('Too long a CID')
      const key = keyOf(CID.decode(cid).bytes)
      if (cancel) this.#forget(key)
      else this.#add(key, flagsOf({ wantsBytes: !asksIfHeld, sendDontHave }))
    }
  }

  take(): Want | undefined {
    if (this.size === 0) return undefined
    this.#oldest ??= this.#waiting.entries()
    const [key, flags] = this.#oldest.next().value as [string, number]
    this.#forget(key)
    const cid = CID.decode(Buffer.from(key, 'latin1'))
    return {
      cid,
      id: idOfMultihash(cid.multihash.bytes),
      wantsBytes: (flags & WANTS_BYTES) !== 0,
      sendDontHave: (flags & SEND_DONT_HAVE) !== 0,
    }
  }

  /** For a want whose answer did not get through. */
  putBack(want: Want): void {
    this.#add(keyOf(want.cid.bytes), flagsOf(want))
  }

  /** Remembers a want for a block that is not held now. The oldest such want makes room. */
  keepUnmet(want: Want): void {
    const flags = flagsOf(want) & WANTS_BYTES
    this.#unmet.set(keyOf(want.cid.bytes), { id: want.id, flags })
    if (this.#unmet.size <= MOST_UNMET_WANTS) return
    const [oldest] = this.#unmet.keys()
    this.#unmet.delete(oldest)
  }

  /** Has the unmet wants whose blocks are now held wait for an answer again. */
  revive(isHeld: (id: BlockId) => boolean): void {
    for (const [key, { id, flags }] of this.#unmet) if (isHeld(id)) this.#add(key, flags)
  }

  #add(key: string, flags: number): void {
    const earlier = this.#waiting.get(key)
    if (earlier === undefined) this.bytes += ENTRY_BYTES + key.length
    // Asking whether a block is held does not withdraw a request for it.
    this.#waiting.set(key, flags | (earlier ?? this.#unmet.get(key)?.flags ?? 0))
    this.#unmet.delete(key)
  }

  #forget(key: string): void {
    this.#unmet.delete(key)
    if (this.#waiting.delete(key)) this.bytes -= ENTRY_BYTES + key.length
    if (this.size === 0) this.#oldest = undefined
  }
}

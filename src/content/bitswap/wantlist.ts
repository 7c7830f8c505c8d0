import { CID } from 'multiformats/cid'
import { type BlockId, idOfMultihash } from '../unixfs/block.js'
import { decodeRequest } from './messages.js'

/** The most wants in one message, and the most that wait for one peer. */
export const MOST_WANTS = 8_192
const LONGEST_CID_BYTES = 128

interface Want {
  cid: CID
  id: BlockId
  wantsBytes: boolean
  sendDontHave: boolean
}

/** What one peer has asked for and not been answered yet, oldest first. */
export class Wantlist {
  readonly #wants = new Map<string, Want>()

  get size(): number {
    return this.#wants.size
  }

  /**
   * Wants past the limit are dropped. Peers repeat the ones that go unanswered.
   *
   * @throws For a message that is malformed or too long a list.
   */
  apply(message: Uint8Array, isHeld: (id: BlockId) => boolean): void {
    const { entries, full } = decodeRequest(message, MOST_WANTS)
    if (full) this.#wants.clear()
    for (const { cid: bytes, cancel, wantsBytes, sendDontHave } of entries) {
      if (bytes.length > LONGEST_CID_BYTES) continue
      // A copy, or one waiting want would keep its whole message in memory.
      const cid = CID.decode(Uint8Array.from(bytes))
      const key = Buffer.from(bytes).toString('latin1')
      const id = idOfMultihash(cid.multihash.bytes)
      const earlier = this.#wants.get(key)
      if (cancel) {
        this.#wants.delete(key)
      } else if ((sendDontHave || isHeld(id)) && (earlier || this.size < MOST_WANTS)) {
        // Asking whether a block is held does not withdraw a request for it.
        const isWanted = wantsBytes || earlier?.wantsBytes === true
        this.#wants.set(key, { cid, id, wantsBytes: isWanted, sendDontHave })
      }
    }
  }

  take(): Want | undefined {
    for (const [key, want] of this.#wants) {
      this.#wants.delete(key)
      return want
    }
    return undefined
  }
}

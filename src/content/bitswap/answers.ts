import type { CID } from 'multiformats/cid'
import type { BlockId } from '../unixfs/block.js'
import type { Answer } from './messages.js'
import type { Want, Wantlist } from './wantlist.js'

/** A response is closed at this size, so with its last block it stays under the protocol's 4 MiB. */
const FULL_RESPONSE_BYTES = 512 * 1024
const MOST_WANTS_PER_RESPONSE = 1_024
const CID_V0_PREFIX = Uint8Array.of(0x00, 0x70, 0x12, 0x20)

/** `peer` is the id of the peer that asks. */
export interface BlockSource {
  has(id: BlockId, peer: string): boolean
  read(id: BlockId, peer: string): Promise<Uint8Array | undefined>
}

/** Takes as many wants as make one response, and returns those that have an answer, with it. */
export async function takeAnswers(
  wantlist: Wantlist,
  source: BlockSource,
  peer: string,
): Promise<Map<Want, Answer>> {
  const answers = new Map<Want, Answer>()
  let bytes = 0
  for (let taken = 0; taken < MOST_WANTS_PER_RESPONSE && bytes < FULL_RESPONSE_BYTES; taken++) {
    const want = wantlist.take()
    if (!want) break
    const data = want.wantsBytes ? await source.read(want.id, peer) : undefined
    const isHeld = want.wantsBytes ? data !== undefined : source.has(want.id, peer)
    if (data) answers.set(want, { prefix: prefixOf(want.cid), data })
    else if (isHeld || want.sendDontHave) answers.set(want, { cid: want.cid.bytes, isHeld })
    if (!isHeld) wantlist.keepUnmet(want)
    bytes += (data ?? want.cid.bytes).length
  }
  return answers
}

/** All of a CID but its digest, which the receiver works out from the block. */
function prefixOf(cid: CID): Uint8Array {
  return cid.version === 0 ? CID_V0_PREFIX : cid.bytes.slice(0, -cid.multihash.size)
}

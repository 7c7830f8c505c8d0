// Five independent copies ("lanes") of the pair-multiply-shift hash. docs/reference/fingerprints.md proves
// that two different ids agree in a lane with a chance of 2^-32, and must follow any change here.
import { text } from './text'

const LANES = 5
const MAX_ID_BYTES = 4096
/** For each eight bytes of an id, every lane has two 64-bit numbers. */
const ROW_BYTES = LANES * 16

/** The first row is for the length. */
export const KEY_BYTES = ROW_BYTES * (1 + MAX_ID_BYTES / 8)
export const key = heap.alloc(KEY_BYTES)

export function fingerprint(start: i32, end: i32, target: i32): void {
  const length = u64(end - start)
  let sum0 = lengthTerm(key, length)
  let sum1 = lengthTerm(key + 16, length)
  let sum2 = lengthTerm(key + 32, length)
  let sum3 = lengthTerm(key + 48, length)
  let sum4 = lengthTerm(key + 64, length)
  for (let at = start, row = key + ROW_BYTES; at < end; at += 8, row += ROW_BYTES) {
    let pair = load<u64>(text + at)
    if (end - at < 8) pair &= (u64(1) << (8 * (end - at))) - 1
    const low = pair & 0xffffffff
    const high = pair >> 32
    sum0 += (load<u64>(row, 0) + low) * (load<u64>(row, 8) + high)
    sum1 += (load<u64>(row, 16) + low) * (load<u64>(row, 24) + high)
    sum2 += (load<u64>(row, 32) + low) * (load<u64>(row, 40) + high)
    sum3 += (load<u64>(row, 48) + low) * (load<u64>(row, 56) + high)
    sum4 += (load<u64>(row, 64) + low) * (load<u64>(row, 72) + high)
  }
  store<u32>(text + target, scramble(u32(sum0 >> 32)), 0)
  store<u32>(text + target, u32(sum1 >> 32), 4)
  store<u32>(text + target, u32(sum2 >> 32), 8)
  store<u32>(text + target, u32(sum3 >> 32), 12)
  store<u32>(text + target, u32(sum4 >> 32), 16)
}

function lengthTerm(numbers: usize, length: u64): u64 {
  return load<u64>(numbers) * length + load<u64>(numbers, 8)
}

/** One-to-one. The first word places an id in a table, where ids that count up would form runs. */
function scramble(word: u32): u32 {
  let mixed = (word ^ (word >> 16)) * 0x21f0aaad
  mixed = (mixed ^ (mixed >> 15)) * 0x735a2d97
  return mixed ^ (mixed >> 15)
}

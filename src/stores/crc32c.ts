const POLYNOMIAL = 0x82f63b78
/** Fewer do not repay the making of a view. */
const MIN_VIEWED_BYTES = 32

/** Eight tables of 256 entries, so that the loop takes eight bytes a step. */
const TABLE = new Int32Array(2048)
for (let index = 0; index < TABLE.length; index++) {
  let value = index < 256 ? index : TABLE[index - 256]
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? POLYNOMIAL : 0)
  TABLE[index] = value
}

/** The CRC-32C of `bytes`. Give an earlier result as `previous` to continue it. */
export function crc32c(bytes: Uint8Array, previous = 0): number {
  let crc = ~previous
  let at = 0
  if (bytes.length >= MIN_VIEWED_BYTES) {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
    for (const last = bytes.length - 8; at <= last; at += 8) {
      crc = ofWord(crc ^ view.getInt32(at, true), 1024) ^ ofWord(view.getInt32(at + 4, true), 0)
    }
  }
  for (; at < bytes.length; at++) crc = (crc >>> 8) ^ TABLE[(crc ^ bytes[at]) & 255]
  return ~crc >>> 0
}

function ofWord(word: number, tables: number): number {
  return (
    TABLE[tables + 768 + (word & 255)] ^
    TABLE[tables + 512 + ((word >>> 8) & 255)] ^
    TABLE[tables + 256 + ((word >>> 16) & 255)] ^
    TABLE[tables + (word >>> 24)]
  )
}

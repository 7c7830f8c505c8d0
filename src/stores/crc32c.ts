const POLYNOMIAL = 0x82f63b78

/** Four tables of 256 entries, so that the loop takes four bytes a step. */
const TABLE = new Int32Array(1024)
for (let index = 0; index < TABLE.length; index++) {
  let value = index < 256 ? index : TABLE[index - 256]
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? POLYNOMIAL : 0)
  TABLE[index] = value
}

/** The CRC-32C of `bytes`. Give an earlier result as `previous` to continue it. */
export function crc32c(bytes: Uint8Array, previous = 0): number {
  let crc = ~previous
  let at = 0
  for (; at + 4 <= bytes.length; at += 4) {
    crc ^= bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)
    crc =
      TABLE[768 + (crc & 255)] ^
      TABLE[512 + ((crc >>> 8) & 255)] ^
      TABLE[256 + ((crc >>> 16) & 255)] ^
      TABLE[crc >>> 24]
  }
  for (; at < bytes.length; at++) crc = (crc >>> 8) ^ TABLE[(crc ^ bytes[at]) & 255]
  return ~crc >>> 0
}

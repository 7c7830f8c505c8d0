import { expect, test } from 'vitest'
import { HalfSipHash } from '../../packages/core/src/keys/half-siphash.js'
import { Key } from '../../packages/core/src/keys/key.js'

// The published vectors use the secret 00 01 … 07 and the messages 00 01 … of each length.
const SECRET = Int32Array.of(0x03020100, 0x07060504)
const counting = (length) => Uint8Array.from({ length }, (_, at) => at)

/** The algorithm as its authors state it, for any number of rounds. */
function reference(message, bits, compressionRounds, finalRounds) {
  const v = Uint32Array.of(SECRET[0], SECRET[1], SECRET[0] ^ 0x6c796765, SECRET[1] ^ 0x74656462)
  const rotate = (at, by) => {
    v[at] = (v[at] << by) | (v[at] >>> (32 - by))
  }
  const mix = (sum, other, by) => {
    v[sum] += v[other]
    rotate(other, by)
    v[other] ^= v[sum]
  }
  const run = (rounds) => {
    for (let round = 0; round < rounds; round++) {
      mix(0, 1, 5)
      rotate(0, 16)
      mix(2, 3, 8)
      mix(0, 3, 7)
      mix(2, 1, 13)
      rotate(2, 16)
    }
    return (v[1] ^ v[3]) >>> 0
  }
  const padded = Buffer.alloc((message.length & ~3) + 4)
  padded.set(message)
  padded[padded.length - 1] = message.length
  if (bits === 64) v[1] ^= 0xee
  for (let at = 0; at < padded.length; at += 4) {
    v[3] ^= padded.readUInt32LE(at)
    run(compressionRounds)
    v[0] ^= padded.readUInt32LE(at)
  }
  v[2] ^= bits === 64 ? 0xee : 0xff
  const low = run(finalRounds)
  v[1] ^= 0xdd
  return bits === 64 ? [low, run(finalRounds)] : [low]
}

function hashOf(id, bits, secret = SECRET) {
  const key = new Key(new HalfSipHash(bits, secret)).read(id)
  return [key.hash >>> 0, key.hashHigh >>> 0].slice(0, bits / 32)
}

test("HalfSipHash-1-3 gives the Linux kernel's vectors", () => {
  const vectors = {
    1: 0xe7e864ca,
    2: 0xbc4b0e30,
    3: 0x01539939,
    4: 0x7e059ea6,
    32: 0xbc6dda8d,
    63: 0x87178304,
  }
  for (const [length, hash] of Object.entries(vectors)) {
    expect(hashOf(counting(Number(length)), 32)).toEqual([hash])
  }
})

test("the reference gives its authors' vectors for HalfSipHash-2-4", () => {
  expect(reference(counting(0), 32, 2, 4)).toEqual([0x5b9f35a9])
  expect(reference(counting(5), 32, 2, 4)).toEqual([0x69b6fac5])
  expect(reference(counting(0), 64, 2, 4)).toEqual([0x591f8d21, 0xc83cb8b9])
  expect(reference(counting(5), 64, 2, 4)).toEqual([0x3f7c9dcb, 0x80b53d2f])
})

test.each([32, 64])('the %i-bit hash agrees with the reference at every length', (bits) => {
  for (let length = 1; length <= 1024; length++) {
    expect(hashOf(counting(length), bits)).toEqual(reference(counting(length), bits, 1, 3))
  }
})

test('every unit of a string counts, and so does its encoding', () => {
  const ids = ['abcdefghi', '語bcdefghi'].flatMap((text) =>
    [...text].map((_, at) => `${text.slice(0, at)}?${text.slice(at + 1)}!`.concat(text[0])),
  )
  ids.push('ab', '\u6261', Uint8Array.of(97, 98))
  expect(new Set(ids.map((id) => hashOf(id, 64).join())).size).toBe(ids.length)
})

test('each hasher draws its own secret', () => {
  const hashes = [0, 1, 2].map(() => new Key(new HalfSipHash(32)).read('id').hash)
  expect(new Set(hashes).size).toBeGreaterThan(1)
})

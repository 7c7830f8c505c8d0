export type IdKind = 'strings' | 'bytes'
export type Id = string | Buffer

const HEX = Buffer.from('0123456789abcdef')
const uuid = Buffer.alloc(36)

/** One-to-one on 32-bit numbers, so ids that start with it are distinct. */
function scramble(value: number): number {
  let mixed = Math.imul(value ^ (value >>> 16), 0x21f0aaad)
  mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97)
  return mixed ^ (mixed >>> 15)
}

/** Writes the 32 random-looking bytes that belong to a number. */
export function writeDigest(number: number, target: Uint8Array, start: number): void {
  let word = number
  for (let at = start; at < start + 32; at += 4) {
    word = scramble(word + at - start)
    target[at] = word
    target[at + 1] = word >> 8
    target[at + 2] = word >> 16
    target[at + 3] = word >> 24
  }
}

/** A new flat string in the form of a UUID. The engine has not hashed it yet. */
function uuidOf(number: number): string {
  for (let at = 0, word = number; at < 36; at++) {
    if ((at & 7) === 0) word = scramble(word + at)
    uuid[at] = HEX[(word >> (4 * (at & 7))) & 15]
  }
  uuid[8] = uuid[13] = uuid[18] = uuid[23] = 0x2d
  return keyOf(uuid)
}

/** A new object for each number, even a repeated one, as a parser of a socket's bytes gives. */
export function idsOf(kind: IdKind, numbers: Uint32Array): Id[] {
  const ids: Id[] = []
  if (kind === 'strings') {
    for (const number of numbers) ids.push(uuidOf(number))
    return ids
  }
  const received = new Uint8Array(32 * numbers.length)
  const { buffer } = received
  for (let at = 0; at < numbers.length; at++) {
    writeDigest(numbers[at], received, 32 * at)
    ids.push(Buffer.from(buffer, 32 * at, 32))
  }
  return ids
}

export function range(first: number, count: number): Uint32Array {
  const numbers = new Uint32Array(count)
  for (let at = 0; at < count; at++) numbers[at] = first + at
  return numbers
}

/** A SHA-256 multihash for each number below `count`. The one buffer is written over each time. */
export function* multihashes(count: number, step = 1): Generator<Buffer> {
  const hash = Buffer.alloc(34)
  hash.set([0x12, 0x20])
  for (let number = 0; number < count; number += step) {
    writeDigest(number, hash, 2)
    yield hash
  }
}

/** The cheapest way in Node to make bytes a `Map` key: what `toString('latin1')` ends up calling. */
export function keyOf(bytes: Buffer): string {
  return (bytes as Buffer & { latin1Slice(): string }).latin1Slice()
}

/** Seeded, and with no value twice in a run (Lehmer's generator), so that no due times tie. */
export function distinctRandom(): () => number {
  const state = Float64Array.of(1)
  return () => {
    const product = state[0] * 48_271
    state[0] = product - Math.floor(product / 0x7fffffff) * 0x7fffffff
    return state[0] / 0x7fffffff
  }
}

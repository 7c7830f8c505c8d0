import { randomBytes } from 'node:crypto'
import { expect, test } from 'vitest'
import { blockIdOf } from '../../src/content/unixfs/block.js'
import { expectRereading, isStillBlock } from '../../src/content/unixfs/rereading.js'

test.each([100, 65_536, 1_048_576])('only its own %i bytes ever pass for a block', (length) => {
  const [block, other] = [randomBytes(length), randomBytes(length)]
  const id = blockIdOf(block)
  const flipped = (at: number) => Buffer.from(block).fill(block[at] ^ 1, at, at + 1)
  const padded = Buffer.concat([block, Buffer.of(0)])
  const wrong = [other, flipped(0), flipped(length - 1), block.subarray(0, -1), padded, Buffer.of()]
  expectRereading(blockIdOf(other), other)
  expect(isStillBlock(blockIdOf(other), other)).toBe(true)
  for (let round = 0; round < 2; round++) {
    for (const bytes of wrong) expect(isStillBlock(id, bytes)).toBe(false)
    expect(isStillBlock(id, block)).toBe(true)
  }
})

import { createHash, hash } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { gatewayOver } from '../test/gateway/support.js'
import { Blocks } from '../test/support/content.js'
import { noise } from '../test/support/snapshot.js'

test('a crowd of readers that pause get their own bytes, though they share buffers', async () => {
  const blocks = new Blocks()
  const pieces = Array.from({ length: 8 }, (_, seed) => noise(1_000_000, seed))
  const data = Buffer.concat(pieces)
  const root = blocks.file(pieces.map((piece) => [blocks.raw(piece), piece.length]))
  const { gateway, origin } = await gatewayOver(blocks, root)
  const starts = Array.from({ length: 44 }, (_, reader) => reader * 20_001)
  const responses = await Promise.all(
    starts.map((start) => gateway.open('/', { range: `bytes=${start}-` })),
  )
  // The pause is the input: once the sockets are full, it must outlast what counts as slow.
  for (let sent = -1; sent !== gateway.status().requests.sentBytes; await sleep(250))
    sent = gateway.status().requests.sentBytes
  const digests = responses.map(async (response) => {
    const digest = createHash('sha256')
    for await (const chunk of response) digest.update(chunk)
    return digest.digest('hex')
  })
  expect(await Promise.all(digests)).toEqual(
    starts.map((start) => hash('sha256', data.subarray(start))),
  )
  expect(origin.served).toHaveLength(9)
})

import { randomBytes } from 'node:crypto'
import { Socket } from 'node:net'
import { createLibp2p } from 'libp2p'
import { expect, onTestFinished, test, vi } from 'vitest'
import { baseNodeOptions } from '../../src/net/node/base-options.js'

// This leans on a private field of @libp2p/tcp, and would notice if an upgrade renamed it.
test('a long message reaches the socket in one write, and arrives whole', async () => {
  const addresses = { listen: ['/ip4/127.0.0.1/tcp/0'] }
  const nodes = await Promise.all(
    [1, 2].map(() => createLibp2p({ ...baseNodeOptions(), addresses })),
  )
  onTestFinished(() => Promise.all(nodes.map((node) => node.stop())))
  const received = []
  await nodes[1].handle('/sink', async (stream) => {
    for await (const piece of stream) received.push(piece.subarray())
  })
  const stream = await nodes[0].dialProtocol(nodes[1].getMultiaddrs(), '/sink')
  const writes = vi.spyOn(Socket.prototype, '_writeGeneric')
  onTestFinished(() => writes.mockRestore())

  const message = randomBytes(200_000)
  stream.send(message)
  expect(writes).toHaveBeenCalledTimes(1)
  await expect.poll(() => Buffer.concat(received).equals(message)).toBe(true)
})

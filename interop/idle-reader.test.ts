import { identify } from '@libp2p/identify'
import { createLibp2p } from 'libp2p'
import { expect, onTestFinished, test } from 'vitest'
import { serveBitswap } from '../src/content/bitswap/responder.js'
import { baseNodeOptions } from '../src/net/node/base-options.js'
import { idOf } from '../test/files/support.js'
import { cidOf } from '../test/support/cids.js'
import { startKubo } from './support/kubo.js'

test('a Kubo that has been idle on its connection can read again', async () => {
  const node = await createLibp2p({
    ...baseNodeOptions(),
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
    services: { identify: identify() },
  })
  onTestFinished(() => node.stop())
  const texts = ['first', 'second', 'third']
  const blocks = new Map(texts.map((text) => [idOf(text), Buffer.from(text)]))
  const source = { has: (id) => blocks.has(id), read: async (id) => blocks.get(id) }
  const { isIdle } = await serveBitswap(node, source, { idleAfterMs: 200 })
  const swarm = await startKubo(1, { join: node.getMultiaddrs().map(String) })
  onTestFinished(() => swarm.stop())

  for (const text of texts) {
    expect(await swarm.nodes[0].ipfs('--timeout=30s', 'cat', `${cidOf(text)}`)).toBe(text)
    await expect.poll(() => node.getConnections().map(isIdle), { timeout: 30_000 }).toEqual([true])
  }
})

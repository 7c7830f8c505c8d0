import { withBitswap } from '@helia/bitswap'
import { withLibp2pLight } from '@helia/libp2p'
import { unixfs } from '@helia/unixfs'
import { identify } from '@libp2p/identify'
import { noise as encryption } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { createHeliaLight } from 'helia'
import { expect, onTestFinished, test } from 'vitest'
import { runCli } from '../test/support/cli.js'
import { listed } from '../test/support/datastores.js'
import { noise, snapshot, summaries } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const FILES = {
  'large.bin': noise(12_000_000),
  empty: '',
  ...Object.fromEntries(Array.from({ length: 200 }, (_, n) => [`many/${n}`, `${n}`])),
}

test.each([
  ['its defaults', {}],
  ['CIDv0 and shards', { cidVersion: 0, rawLeaves: false, shardSplitThresholdBytes: 1000 }],
])('get fetches from Helia what it wrote with %s', async (_, options) => {
  // The light constructors bring no routers or bootstrap peers, so this stays on loopback.
  const helia = withBitswap(
    withLibp2pLight(createHeliaLight(), {
      addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
      transports: [tcp()],
      connectionEncrypters: [encryption()],
      streamMuxers: [yamux()],
      services: { identify: identify() },
    }),
  )
  onTestFinished(() => helia.stop())
  await helia.start()
  const source = Object.entries(FILES).map(([path, data]) => ({ path, content: Buffer.from(data) }))
  const added = await listed(unixfs(helia).addAll(source, { ...options, wrapWithDirectory: true }))
  const copy = temporaryFolder()
  const args = ['get', `${added.at(-1).cid}`, copy, '--peer', `${helia.libp2p.getMultiaddrs()[0]}`]
  expect(await runCli(args)).toMatchObject({ code: 0 })
  expect(snapshot(copy)).toEqual(summaries(FILES))
})

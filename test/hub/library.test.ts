import { multiaddr } from '@multiformats/multiaddr'
import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../../src/hub/index.js'
import { kademliaNetwork } from '../../src/libp2p/index.js'
import { cidsOf } from '../support/cids.js'
import { recordsOf } from '../support/dht.js'
import { startClient, testSignal } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

test('a burst of records is all on disk by the time it is confirmed', async () => {
  const stateDir = temporaryFolder()
  const hub = await startHub({ stateDir })
  onTestFinished(() => hub.stop())
  const { peerId, addresses } = hub.status()
  const network = kademliaNetwork(
    await startClient(addresses, { listen: [multiaddr('/ip4/127.0.0.1/tcp/0')] }),
  )
  onTestFinished(() => network.close())
  const records = recordsOf(cidsOf('burst', 3_000))
  expect(await network.send(peerId, records, { signal: testSignal() })).not.toContain(false)
  expect(hub.status()).toMatchObject({ records: 3_000, recordsAccepted: 3_000 })
  await hub.stop()

  const again = await startHub({ stateDir, start: false })
  onTestFinished(() => again.stop())
  expect(again.status()).toMatchObject({ peerId, records: 3_000, providers: 1, ready: false })
})

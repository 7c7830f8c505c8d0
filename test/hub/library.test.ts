import { multiaddr } from '@multiformats/multiaddr'
import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../../src/apps/hub/index.js'
import { kademliaNetwork } from '../../src/net/index.js'
import { hubSource } from '../../src/status/kinds/hub.js'
import { cidsOf } from '../support/cids.js'
import { eventually, recordsOf } from '../support/dht.js'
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

test.each(['connections', 'connectionsPerHost'])(
  'one peer that takes up its %s turns the verdict bad, and the next is refused',
  async (limit) => {
    const hub = await startHub({ stateDir: temporaryFolder(), limits: { [limit]: 2 } })
    onTestFinished(() => hub.stop())
    const address = multiaddr(hub.status().addresses[0])
    const [first, second] = [await startClient(), await startClient()]
    await first.dial(address)
    await first.dial(address, { force: true })
    await eventually(() => hubSource(hub).verdict(hub.status())).toMatchObject({
      level: 'bad',
      next: expect.stringContaining(`--limit ${limit}=`),
    })
    await expect(second.services.ping.ping(address)).rejects.toThrow()
    await first.stop()
    await eventually(() => hubSource(hub).verdict(hub.status()).level).toBe('good')
  },
)

import { expect, test } from 'vitest'
import { lookUpProviders } from '../../src/net/dht/providers.js'
import { cidOf } from '../support/cids.js'
import { intercept, startTestnet } from '../support/dht.js'
import { newOwner, startClient, testSignal } from '../support/shares.js'

test('a provider that is listed with no address is looked up, and one that is gone comes last', async () => {
  const testnet = await startTestnet(3)
  const [present, { name: gone }] = [testnet.servers[2], await newOwner()]
  const bare = [gone, present.peerId].map((id) => ({ id: id.toMultihash().bytes, multiaddrs: [] }))
  const providers = [{ id: Uint8Array.of(1, 2, 3), multiaddrs: [] }, ...bare]
  for (const server of testnet.servers) {
    intercept(server, async ({ type }, honestly) => ({
      ...(await honestly()),
      ...(type === 'GET_PROVIDERS' && { providers }),
    }))
  }
  const { services } = await startClient(testnet.addresses)
  const found = []
  const onProvider = ({ id, multiaddrs }) => found.push([`${id}`, multiaddrs.length])
  await lookUpProviders(services.dht, cidOf('a'), { signal: testSignal(), onProvider })
  expect(found).toEqual([
    [`${present.peerId}`, 1],
    [`${gone}`, 0],
  ])
})

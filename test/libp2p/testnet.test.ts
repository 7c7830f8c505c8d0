import { multiaddr } from '@multiformats/multiaddr'
import { Key } from 'interface-datastore'
import { expect, test, vi } from 'vitest'
import { createTestnet } from '../../src/net/testnet/index.js'
import { ServerDatastore } from '../../src/net/testnet/server-datastore.js'
import { cidOf, finds } from '../support/cids.js'
import { eventually, startTestnet } from '../support/dht.js'

test('one node finds what another provides, and stop ends them all', async () => {
  const testnet = await startTestnet(4)
  const [provider, seeker] = await Promise.all([testnet.createNode(), testnet.createNode()])
  await provider.contentRouting.provide(cidOf('held'))

  expect(testnet.addresses.map(String)).toEqual(
    Array(4).fill(expect.stringMatching(/^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/p2p\/12D3/)),
  )
  await eventually(() => finds(seeker, cidOf('held'), provider)).toBe(true)
  expect(await finds(seeker, cidOf('not held'), provider)).toBe(false)

  const nodes = [...testnet.servers, provider, seeker]
  await testnet.stop()
  expect(nodes.map((node) => node.status)).toEqual(Array(6).fill('stopped'))
  await expect(testnet.createNode()).rejects.toMatchObject({ name: 'NotStartedError' })
})

test('servers can come and go', async () => {
  const testnet = await startTestnet(0)
  const first = await testnet.addServer()
  const second = await testnet.addServer()
  await first.stop()
  expect(testnet.addresses).toEqual(second.getMultiaddrs())
})

test('a node may dial loopback only', async () => {
  const { connectionGater } = (await (await startTestnet(0)).createNode()).components
  expect(await connectionGater.denyDialMultiaddr(multiaddr('/ip4/192.0.2.1/tcp/1'))).toBe(true)
  expect(await connectionGater.denyDialMultiaddr(multiaddr('/ip4/127.0.0.1/tcp/1'))).toBe(false)
})

test.each([-1, 1.5, 101, Number.NaN])('a size of %s is refused', async (size) => {
  await expect(createTestnet({ size })).rejects.toThrow(RangeError)
})

test("a server's datastore lists one CID's records, and forgets deleted ones", async () => {
  const store = new ServerDatastore()
  const list = async (prefix) => {
    const names = []
    for await (const { key } of store.query({ prefix })) names.push(key.toString())
    return names
  }
  for (const name of ['a/1', 'a/2', 'a/2', 'b/1']) {
    await store.put(new Key(`/dht/provider/${name}`), Uint8Array.of(1))
  }
  await store.delete(new Key('/dht/provider/a/1'))
  expect(await list('/dht/provider/a')).toEqual(['/dht/provider/a/2'])
  expect(await list('/dht/provider')).toEqual(['/dht/provider/a/2', '/dht/provider/b/1'])
})

test('a join dials again after a dial that fails, and after an identify that is lost', async () => {
  const testnet = await startTestnet(1)
  const node = await testnet.createNode({ start: false })
  await node.start()
  const dial = vi.spyOn(node, 'dial')
  dial.mockRejectedValueOnce(new DOMException('The dial timed out', 'TimeoutError'))
  dial.mockResolvedValueOnce(undefined as never)
  await testnet.join(node)
  expect(dial).toHaveBeenCalledTimes(3)
  expect(node.getPeers()).toEqual([testnet.servers[0].peerId])
})

test('a server that stores a thousand records lets other work in between', async () => {
  const store = new ServerDatastore()
  let stored = 0
  const storedAtNextTurn = new Promise((resolve) => setImmediate(() => resolve(stored)))
  for (; stored < 1000; stored++) await store.put(new Key(`/${stored}`), Uint8Array.of(1))
  expect(await storedAtNextTurn).toBeLessThan(50)
})

import { circuitRelayServer, circuitRelayTransport } from '@libp2p/circuit-relay-v2'
import { tcp } from '@libp2p/tcp'
import { multiaddr } from '@multiformats/multiaddr'
import { expect, test } from 'vitest'
import { Relays, relayTransportOf } from '../../src/net/nat/relays.js'
import { eventually, startTestnet } from '../support/dht.js'
import { testSignal } from '../support/shares.js'

/** Two stock relays on loopback, which the node takes for public ones. Their reservations are soon due. */
async function reserveAtTwo() {
  const testnet = await startTestnet(0)
  const services = () => ({
    relay: circuitRelayServer({ reservations: { reservationTtl: 400_000 } }),
  })
  const servers = [
    await testnet.addServer({ services: services() }),
    await testnet.addServer({ services: services() }),
  ]
  const node = await testnet.createNode({ transports: [tcp(), circuitRelayTransport()] })
  const { components } = node
  const observers = servers.map(({ peerId }, at) => ({
    connection: { remotePeer: peerId, remoteAddr: multiaddr(`/ip4/44.0.0.${at + 1}/tcp/1`) },
  }))
  const contacts = { observers: () => observers }
  const context = { components, contacts, signal: testSignal(), log: expect.fail }
  const { transport } = relayTransportOf(components)
  const options = { mayRelay: () => true, wasRelay: () => false, onChange() {} }
  const relays = new Relays(context, transport, options)
  await relays.fill()
  const { addressManager } = components
  const relayed = () =>
    addressManager
      .getAddressesWithMetadata()
      .filter((each) => `${each.multiaddr}`.includes('circuit'))
  expect(relayed()).toHaveLength(2)
  return { servers, store: transport.reservationStore, relays, relayed, addressManager }
}

test('two reservations that come due together are both renewed', async () => {
  const { servers, store } = await reserveAtTwo()
  const renewed = []
  store.addEventListener('relay:created-reservation', ({ detail }) => renewed.push(detail.relay))
  // As the store's two timers do.
  for (const { peerId } of servers) store.addRelay(peerId, 'configured').catch(() => {})
  await eventually(() => renewed).toEqual(servers.map(({ peerId }) => peerId))
})

test('relay addresses never come due for stock AutoNAT, and return if they are removed', async () => {
  const { relays, relayed, addressManager } = await reserveAtTwo()
  // It tests, and drops, only the addresses whose time is up.
  const lasting = Array(2).fill({ verified: true, expires: Infinity })
  expect(relayed()).toMatchObject(lasting)
  for (const { multiaddr } of relayed()) addressManager.removeObservedAddr(multiaddr)
  expect(relayed()).toEqual([])
  await relays.fill()
  expect(relayed()).toMatchObject(lasting)
})

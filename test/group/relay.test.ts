import { multiaddr } from '@multiformats/multiaddr'
import { expect, test } from 'vitest'
import { eventually } from '../support/dht.js'
import { startClient } from '../support/shares.js'
import { hubWith } from './support.js'

const PROTOCOL = '/test/sink/1.0.0'

/** Two members of a hub on loopback, as at the ends of two tunnels, joined through it alone. */
async function joinedThrough(hub) {
  const holder = await startClient([hub.address], { listen: [multiaddr('/ip4/127.0.0.1/tcp/0')] })
  const circuit = () => holder.getMultiaddrs().find((each) => `${each}`.includes('p2p-circuit'))
  await eventually(circuit).toBeDefined()
  const received = { bytes: 0 }
  await holder.handle(PROTOCOL, (stream) => {
    stream.addEventListener('message', ({ data }) => {
      received.bytes += data.byteLength
    })
  })
  const reader = await startClient([hub.address])
  return { holder, reader, received, connection: await reader.dial(circuit()) }
}

test('a closed hub carries data past the limits of an open one, at one rate for all', async () => {
  const relayBytesPerSecond = 2_000_000
  const hub = await hubWith({ closed: true, limits: { relayBytesPerSecond } })
  const pairs = [await joinedThrough(hub), await joinedThrough(hub)]
  const bytes = 3_000_000
  const startMs = performance.now()
  for (const { connection } of pairs)
    (await connection.newStream(PROTOCOL)).send(new Uint8Array(bytes))
  for (const { received } of pairs) await eventually(() => received.bytes).toBe(bytes)
  // The last window of each connection, a fifth of a second's worth, goes before it is paid for.
  const leastMs = (2 * bytes * 1000) / relayBytesPerSecond - 2 * 2 * 200 - 100
  expect(performance.now() - startMs).toBeGreaterThan(leastMs)
  expect(hub.status().relay.circuits).toBe(2)
  expect(hub.status().relay.relayedBytes).toBeGreaterThan(2 * bytes)
  expect(pairs[0].holder.services.reachability.status().relayedPeers).toBe(1)

  await pairs[0].reader.stop()
  await eventually(() => hub.status().relay.circuits).toBe(1)
})

test('the default rate is 10 MB a second', async () => {
  expect((await hubWith({ closed: true })).status().limits.relayBytesPerSecond).toBe(10_000_000)
})

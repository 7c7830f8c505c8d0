import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setImmediate, setTimeout } from 'node:timers/promises'
import { type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { multihashes } from '../support/ids.js'

const HASHES = 1_000_000
const SERVERS = 10_000
const REPLICAS = 20
const WHOLE = Uint8Array.of(1)

/** Seeds a million overdue hashes and sends them all, unpaced, to receivers that accept at once. */
export const republisherStall: Row = {
  name: 'republisher-stall',
  contenders: {
    async softstate() {
      const { Republisher, sweepTiming } = await built()
      const { kademliaPosition } =
        await built<typeof import('../../src/net/dht/keyspace.js')>('net/dht/keyspace.js')
      const neighbourhoods = Array.from({ length: SERVERS }, (_, first) =>
        Array.from({ length: REPLICAS }, (_, rank) => `server-${(first + rank) % SERVERS}`),
      )
      const closest = (hash: Uint8Array) =>
        neighbourhoods[Math.floor(kademliaPosition(hash) * SERVERS)]
      let recordsSent = 0
      const republisher = new Republisher({
        timing: sweepTiming({ position: kademliaPosition, catchUpPerSecond: HASHES }),
        holdings: {
          *cached() {
            for (const hash of multihashes(HASHES)) yield Uint8Array.from(hash)
          },
          coverage: () => WHOLE,
        },
        network: {
          receivers: async (hash) => closest(hash),
          knownReceivers: closest,
          async send(_receiver, records) {
            await setImmediate()
            recordsSent += records.length
            return records.map(() => true)
          },
        },
      })

      const delays = monitorEventLoopDelay({ resolution: 1 })
      delays.enable()
      await setTimeout(10)
      const startMs = performance.now()
      republisher.start()
      while (recordsSent < HASHES * REPLICAS || republisher.status().announced < HASHES) {
        if (performance.now() - startMs > 300_000) throw new Error('The hashes were not all sent')
        await setTimeout(100)
      }
      const seconds = (performance.now() - startMs) / 1000
      delays.disable()
      await republisher.stop()
      return { metrics: { longestMs: delays.max / 1e6, seconds } }
    },
  },
  figures: [
    reading('Republisher, 1,000,000 hashes: longest event-loop stall', {
      metric: 'longestMs',
      unit: 'ms',
      atMost: 50,
    }),
    reading('Republisher, 1,000,000 hashes: time to seed and send', {
      metric: 'seconds',
      unit: 's',
    }),
  ],
}

import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { pipeline } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Cleanups } from '../../src/runtime/cleanups.js'

const LONGEST_BURST_MS = 50

/** A port on loopback that leads to `port`, and lets that side send only so much in all. */
export async function throttle(
  cleanups: Cleanups,
  port: number,
  bytesPerSecond: number,
): Promise<number> {
  let freeAtMs = 0
  async function* limit(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of source) {
      const nowMs = performance.now()
      freeAtMs =
        Math.max(freeAtMs, nowMs - LONGEST_BURST_MS) + (1000 * chunk.length) / bytesPerSecond
      if (freeAtMs > nowMs) await sleep(freeAtMs - nowMs)
      yield chunk
    }
  }
  const sockets = new Set<Socket>()
  const server = createServer({ noDelay: true }, (reader) => {
    const holder = connect({ host: '127.0.0.1', port, noDelay: true })
    sockets.add(reader).add(holder)
    void Promise.allSettled([pipeline(reader, holder), pipeline(holder, limit, reader)])
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  cleanups.defer(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return (server.address() as AddressInfo).port
}

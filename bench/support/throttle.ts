import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { pipeline } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Cleanups } from '../../src/runtime/cleanups.js'

const LONGEST_BURST_MS = 50

/** The rate may be changed at any time. */
export interface Wire {
  bytesPerSecond: number
  /** In both directions. */
  carriedBytes: number
}

/** A port on loopback that leads to `port`, and lets that side send only so much in all. */
export const throttle = (cleanups: Cleanups, port: number, bytesPerSecond: number) =>
  portThrough(cleanups, port, { bytesPerSecond, carriedBytes: 0 })

/** The same, and it counts. */
export async function portThrough(cleanups: Cleanups, port: number, wire: Wire): Promise<number> {
  let freeAtMs = 0
  async function* limit(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of source) {
      const nowMs = performance.now()
      freeAtMs =
        Math.max(freeAtMs, nowMs - LONGEST_BURST_MS) + (1000 * chunk.length) / wire.bytesPerSecond
      if (freeAtMs > nowMs) await sleep(freeAtMs - nowMs)
      yield chunk
    }
  }
  async function* count(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of source) {
      wire.carriedBytes += chunk.length
      yield chunk
    }
  }
  const sockets = new Set<Socket>()
  const server = createServer({ noDelay: true }, (reader) => {
    const holder = connect({ host: '127.0.0.1', port, noDelay: true })
    sockets.add(reader).add(holder)
    void Promise.allSettled([
      pipeline(reader, count, holder),
      pipeline(holder, count, limit, reader),
    ])
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  cleanups.defer(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return (server.address() as AddressInfo).port
}

import { once } from 'node:events'
import { type AddressInfo, connect, createServer } from 'node:net'

/** A port on loopback that leads to `port`, and holds back each reply for `delayMs`. */
export async function distantPort(
  port: number,
  delayMs: number,
): Promise<{ port: number; close(): void }> {
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: '127.0.0.1', port, noDelay: true })
    near.pipe(far)
    far.on('data', (bytes) => setTimeout(() => near.write(bytes), delayMs))
    near.on('error', () => {}).on('close', () => far.destroy())
    far.on('error', () => {}).on('close', () => near.destroy())
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  return { port: (server.address() as AddressInfo).port, close: () => void server.close() }
}

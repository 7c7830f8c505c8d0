import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:net'

const FIRST_PORT = 26_000
const PORTS_PER_WORKER = 200
const MOST_WORKERS = 32
const first =
  FIRST_PORT + (Number(process.env.VITEST_POOL_ID ?? 0) % MOST_WORKERS) * PORTS_PER_WORKER
let turn = randomInt(PORTS_PER_WORKER)

/**
 * A port below those that the system hands out, so that no other test is given it while its
 * server is down. A test that counts on a port across a stop needs one.
 */
export async function freePort(): Promise<number> {
  for (let tried = 0; tried < PORTS_PER_WORKER; tried++) {
    const port = first + (turn++ % PORTS_PER_WORKER)
    if (await isFree(port)) return port
  }
  throw new Error(`All ${PORTS_PER_WORKER} ports from ${first} on are taken`)
}

export const freeAddress = async (): Promise<string> => `/ip4/127.0.0.1/tcp/${await freePort()}`

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, '127.0.0.1')
  return once(server, 'listening').then(
    () => once(server.close(), 'close').then(() => true),
    () => false,
  )
}

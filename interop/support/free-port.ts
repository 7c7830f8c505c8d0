import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:net'

// Below the ports that Linux hands out, or another test could be given one while its server starts.
const FIRST_PORT = 26_000
const PORTS_PER_WORKER = 1_000
const first = FIRST_PORT + Number(process.env.VITEST_POOL_ID ?? 0) * PORTS_PER_WORKER
let turn = randomInt(PORTS_PER_WORKER)

export async function freePort(): Promise<number> {
  for (let tried = 0; tried < PORTS_PER_WORKER; tried++) {
    const port = first + (turn++ % PORTS_PER_WORKER)
    if (await isFree(port)) return port
  }
  throw new Error(`All ${PORTS_PER_WORKER} ports from ${first} on are taken`)
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, '127.0.0.1')
  return once(server, 'listening').then(
    () => once(server.close(), 'close').then(() => true),
    () => false,
  )
}

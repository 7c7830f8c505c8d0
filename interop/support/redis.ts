import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createClient } from '@redis/client'
import { freePort } from '../../test/support/free-port.js'

const HOST = '127.0.0.1'
const SLOTS = 16_384

export interface RedisServer {
  url: string
  port: number
  signal(signal: NodeJS.Signals): void
  /** SIGKILL, which leaves its files for `restart`. */
  kill(): Promise<void>
  restart(): Promise<void>
  stop(): Promise<void>
}

function launch(args: string[]): Promise<ChildProcess> {
  const child = spawn(process.env.REDIS_SERVER_BIN ?? 'redis-server', args)
  const kill = (): void => void child.kill('SIGKILL')
  process.once('exit', kill)
  let log = ''
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('exit', () => {
      process.off('exit', kill)
      reject(new Error(`redis-server ended:\n${log}`))
    })
    child.stdout.on('data', (text) => {
      log += text
      if (log.includes('Ready to accept connections')) resolve(child)
    })
  })
}

/** A real server on a free loopback port. `REDIS_SERVER_BIN` can name another, such as Valkey's. */
export async function startRedis(...settings: string[]): Promise<RedisServer> {
  const folder = await mkdtemp(join(tmpdir(), 'softstate-redis-'))
  const port = await freePort()
  const args = ['--bind', HOST, '--port', `${port}`, '--dir', folder, '--save', '', ...settings]
  let child = await launch(args)
  const kill = async (): Promise<void> => {
    if (child.kill('SIGKILL')) await once(child, 'exit')
  }
  return {
    url: `redis://${HOST}:${port}`,
    port,
    signal: (signal) => void child.kill(signal),
    kill,
    async restart() {
      child = await launch(args)
    },
    async stop() {
      await kill()
      await rm(folder, { recursive: true })
    },
  }
}

/** Three masters, once each of them serves its third of the slots. */
export async function startRedisCluster(): Promise<RedisServer[]> {
  const servers: RedisServer[] = []
  const clients = []
  for (let node = 0; node < 3; node++) {
    const busPort = `${await freePort()}`
    const server = await startRedis('--cluster-enabled', 'yes', '--cluster-port', busPort)
    const client = await createClient({ url: server.url }).connect()
    const [start, end] = [node, node + 1].map((edge) => Math.floor((edge * SLOTS) / 3))
    await client.clusterAddSlotsRange({ start, end: end - 1 })
    await clients[0]?.sendCommand(['CLUSTER', 'MEET', HOST, `${server.port}`, busPort])
    servers.push(server)
    clients.push(client)
  }
  for (const client of clients) {
    for (let tries = 0; !(await client.clusterInfo()).includes('cluster_state:ok'); tries++) {
      if (tries === 600) throw new Error('The Redis cluster did not form')
      await sleep(50)
    }
    client.destroy()
  }
  return servers
}

import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { applySettings, type KuboSettings, LOOPBACK_ONLY } from './kubo-config.js'

const IPFS_BIN = process.env.IPFS_BIN ?? 'ipfs'
const COMMAND_TIMEOUT_MS = 600_000

export interface Kubo {
  peerId: string
  /** A loopback multiaddr that ends in the peer id. */
  address: string
  /** The daemon's own process. */
  pid: number
  /** The `performance.now()` at which that process was started. */
  startedAtMs: number
  repo: string
  /** The RPC API, such as `http://127.0.0.1:40123/api/v0`. */
  apiUrl: string
  /** Points an `ipfs` command that something else starts at this daemon. */
  env: NodeJS.ProcessEnv
  /** Runs `ipfs` against this daemon, and returns its trimmed stdout. */
  ipfs(...args: string[]): Promise<string>
  /** Ends the daemon and deletes its repository. */
  stop(): Promise<void>
}

export interface KuboOptions {
  /** Applied over the loopback-only settings, before the daemons start. */
  config?: KuboSettings
  /** Loopback multiaddrs that each daemon also connects to. */
  join?: readonly string[]
  /** Put before each `ipfs` command, to run it in a network namespace. */
  within?: readonly string[]
}

export interface KuboSwarm {
  nodes: Kubo[]
  addresses: string[]
  stop(): Promise<void>
}

/**
 * Starts real Kubo daemons, each connected to all the others, on `/ipfs/lan/kad/1.0.0`. They import
 * with profile `unixfs-v1-2025`, and announce nothing unless `Provide.Enabled` is set.
 */
export async function startKubo(count: number, options: KuboOptions = {}): Promise<KuboSwarm> {
  const started = await Promise.allSettled(
    Array.from({ length: count }, () => startDaemon(options)),
  )
  const nodes = started.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []))
  const addresses = nodes.map((node) => node.address)
  const stop = async (): Promise<void> => void (await Promise.all(nodes.map((node) => node.stop())))
  try {
    for (const result of started) if (result.status === 'rejected') throw result.reason
    for (const [index, node] of nodes.entries()) {
      const others = [...addresses.slice(0, index), ...(options.join ?? [])]
      if (others.length > 0) await node.ipfs('swarm', 'connect', ...others)
    }
  } catch (error) {
    await stop()
    throw error
  }
  return { nodes, addresses, stop }
}

/**
 * Kubo takes a server into its routing table a moment after it has connected, and until then its
 * lookups fail at once.
 */
export async function untilRouted(kubo: Pick<Kubo, 'ipfs'>): Promise<void> {
  const giveUpAtMs = performance.now() + 60_000
  while (!(await kubo.ipfs('stats', 'dht', '--enc=json')).includes('"ID"')) {
    if (performance.now() > giveUpAtMs) throw new Error('Kubo knows no DHT server')
    await sleep(100)
  }
}

async function startDaemon({ config: settings, within = [] }: KuboOptions): Promise<Kubo> {
  const [program, ...prefix] = [...within, IPFS_BIN]
  const repo = await mkdtemp(join(tmpdir(), 'softstate-kubo-'))
  const env = { ...process.env, IPFS_PATH: repo, IPFS_TELEMETRY: 'off' }
  let endDaemon = async (): Promise<void> => {}

  async function ipfs(...args: string[]): Promise<string> {
    const limits = { timeout: COMMAND_TIMEOUT_MS, maxBuffer: 1 << 28 }
    const { stdout } = await promisify(execFile)(program, [...prefix, ...args], { env, ...limits })
    return stdout.trim()
  }

  async function stop(): Promise<void> {
    await endDaemon()
    await rm(repo, { recursive: true, force: true })
  }

  try {
    await ipfs('init', '--empty-repo', '--profile=test,autoconf-off,unixfs-v1-2025')
    const config = JSON.parse(await readFile(join(repo, 'config'), 'utf8'))
    applySettings(config, { ...LOOPBACK_ONLY, ...settings })
    await writeFile(join(repo, 'config'), JSON.stringify(config))

    const startedAtMs = performance.now()
    const daemon = spawn(program, [...prefix, 'daemon', '--migrate=false'], { env })
    const closed = once(daemon, 'close')
    const kill = (): void => void daemon.kill('SIGKILL')
    process.once('exit', kill).setMaxListeners(process.getMaxListeners() + 1)
    endDaemon = async () => {
      process.off('exit', kill)
      kill()
      await closed
    }

    let log = ''
    await new Promise<void>((resolve, reject) => {
      const read = (chunk: Buffer): void => {
        log = (log + chunk).slice(-10_000)
        if (log.includes('Daemon is ready')) resolve()
      }
      daemon.stdout.on('data', read)
      daemon.stderr.on('data', read)
      closed.then(() => reject(new Error(`Kubo ended before it was ready:\n${log}`)), reject)
    })

    const apiPort = (await readFile(join(repo, 'api'), 'utf8')).trim().split('/').at(-1)
    const { ID: peerId, Addresses: addresses } = JSON.parse(await ipfs('id'))
    const apiUrl = `http://127.0.0.1:${apiPort}/api/v0`
    const pid = daemon.pid as number
    return { peerId, address: addresses[0], pid, startedAtMs, repo, apiUrl, env, ipfs, stop }
  } catch (error) {
    await stop()
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error
    throw new Error(`Cannot run ${IPFS_BIN}. Install Kubo, or set IPFS_BIN.`, { cause: error })
  }
}

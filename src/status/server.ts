import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import type { AddressInfo } from 'node:net'
import { withCleanups } from '../runtime/cleanups.js'
import { describeSystemError } from '../runtime/errors.js'
import type { Running } from '../runtime/lifetime.js'
import { Loop } from '../runtime/loop.js'
import { History } from './history.js'
import { readInstance, registerInstance, statusUrl } from './instances.js'
import { statusRoutes } from './routes.js'
import type { CommonStatus, Report, StatusSource } from './types.js'

const MAX_CONNECTIONS = 64
const IDLE_TIMEOUT_MS = 10_000

interface StatusServerInit {
  stateDir: string
  /** Default: the last run's port if it is free, or else any. */
  port?: number | undefined
  /** Whether the system tells whose each connection is. Default: on Linux. */
  tellsUsers?: boolean
  warn(line: string): void
}

/** Starts `running`, and serves its status until it ends. A port that is refused stops it. */
export function runWithStatus<Status extends CommonStatus>(
  running: Running,
  source: StatusSource<Status>,
  { onListening, ...init }: Omit<StatusServerInit, 'stateDir'> & { onListening(url: string): void },
): Promise<void> {
  return withCleanups(async (cleanups) => {
    cleanups.defer(running.stop)
    const server = await serveStatus({ ...init, stateDir: running.stateDir }, source)
    cleanups.defer(server.close)
    onListening(server.url)
    await running.start()
    await running.closed
  })
}

export async function serveStatus(
  init: StatusServerInit,
  source: StatusSource,
): Promise<{ url: string; close(): Promise<void> }> {
  const { stateDir, tellsUsers = process.platform === 'linux', warn } = init
  const history = new History()
  const sample = (): number => history.record(performance.now(), source.totals())
  const report = (): Report => {
    sample()
    const status = source.status()
    return {
      verdict: source.verdict(status),
      command: source.command,
      ...status,
      url,
      stateDir,
      nowMs: Date.now(),
      uptimeMs: Math.round(performance.now()),
      history: history.report(),
      process: processReport(),
    }
  }

  // New for each run, since another user may take the port of one that was killed, and be sent its key.
  const needsKey = !tellsUsers && source.status().closedGroup
  const key = needsKey ? randomBytes(16).toString('hex') : undefined
  const server = createServer(statusRoutes(source, report, key)).setTimeout(IDLE_TIMEOUT_MS)
  server.maxConnections = MAX_CONNECTIONS
  const port = await listenOnKeptPort(server, init)
  const url = statusUrl({ port, key })
  const unregister = await registerInstance({ pid: process.pid, port, stateDir, key }, warn)
  const closing = new AbortController()
  new Loop({ signal: closing.signal }, sample)

  return {
    url,
    async close() {
      closing.abort()
      server.close().closeAllConnections()
      await unregister()
    },
  }
}

async function listenOnKeptPort(
  server: Server,
  { port, stateDir }: StatusServerInit,
): Promise<number> {
  const listen = async (wanted: number): Promise<number> => {
    await once(server.listen(wanted, '127.0.0.1'), 'listening')
    return (server.address() as AddressInfo).port
  }
  if (port !== undefined) {
    return listen(port).catch((cause) => {
      const reason = describeSystemError(cause)
      throw new Error(`Cannot serve the status on port ${port}: ${reason}`, { cause })
    })
  }
  const lastRun = await readInstance(stateDir)
  return listen(lastRun?.port ?? 0).catch(() => listen(0))
}

function processReport(): Report['process'] {
  const { rss, heapUsed, external } = process.memoryUsage()
  const resources = process.getActiveResourcesInfo()
  const timers = resources.filter((kind) => kind === 'Timeout' || kind === 'Immediate').length
  return {
    pid: process.pid,
    rssBytes: rss,
    heapUsedBytes: heapUsed,
    externalBytes: external,
    handles: resources.length - timers,
    timers,
  }
}

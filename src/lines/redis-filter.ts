import { createClient, createCluster } from '@redis/client'
import { type DeduplicatorConfig, Inbox } from '@softstate/core'
import { StoreFailedError } from '@softstate/core/internal'
import { type RedisConnection, redisStore } from '@softstate/core/redis'
import type { Filter } from './filter.js'
import { passThrough } from './inbox-pass.js'

const CONNECT_TIMEOUT_MS = 5000

type Client = RedisConnection & { isOpen: boolean; destroy(): void }

export async function redisFilter(
  url: string,
  namespace: string,
  config: DeduplicatorConfig,
  onLongWait: () => void,
): Promise<Filter> {
  const client = await connect(new URL(url))
  try {
    const inbox = await Inbox.open({ ...config, store: redisStore(client, { namespace }) })
    return {
      pass: passThrough(inbox, onLongWait),
      hasForgotten: () => false,
      close: () => inbox.close().finally(() => disconnect(client)),
    }
  } catch (error) {
    disconnect(client)
    throw error
  }
}

/** It connects again after a drop, such as a server's idle timeout, but not at the start. */
async function connect(url: URL): Promise<Client> {
  let hasConnected = false
  const reconnectStrategy = (retries: number): number | false =>
    hasConnected && Math.min(50 * retries, 1000)
  // Errors also reach the commands that they fail.
  const ignore = (): void => {}
  const single = createClient({ url: url.href, socket: { reconnectStrategy } }).on('error', ignore)
  let client: Client = single
  // The client's own timeout does not cover a server that accepts and then says nothing.
  let isLate = false
  const deadline = setTimeout(() => {
    isLate = true
    disconnect(client)
  }, CONNECT_TIMEOUT_MS)
  try {
    await single.connect()
    if (/cluster_enabled:1/.test(await single.info('cluster').then(String, String))) {
      const { username, password } = single.options
      const socket =
        url.protocol === 'rediss:'
          ? { reconnectStrategy, tls: true as const }
          : { reconnectStrategy }
      const cluster = createCluster({
        rootNodes: [{ url: url.href }],
        defaults: { username, password, socket },
      })
      disconnect(single)
      client = cluster
      await cluster.on('error', ignore).connect()
    }
    hasConnected = true
    return client
  } catch (error) {
    disconnect(client)
    throw new StoreFailedError(
      `Cannot use Redis at ${url.host}`,
      isLate ? 'it does not answer' : error,
    )
  } finally {
    clearTimeout(deadline)
  }
}

function disconnect(client: Client): void {
  if (client.isOpen) client.destroy()
}

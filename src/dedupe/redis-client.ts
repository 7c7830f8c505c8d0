import { createClient, createCluster } from '@redis/client'
import { StoreFailedError } from '@softstate/core'
import type { RedisConnection } from '@softstate/core/redis'

export const ANSWER_TIMEOUT_MS = 5000

export type Client = RedisConnection & {
  isOpen: boolean
  destroy(): void
  set(key: string, value: string, options: { condition: 'NX'; GET: true }): Promise<string | null>
}

/** It connects again after a drop, such as a server's idle timeout, but not at the start. */
export async function connect(url: URL): Promise<Client> {
  let hasConnected = false
  const reconnectStrategy = (retries: number): number | false =>
    hasConnected && Math.min(50 * retries, 1000)
  // Errors also reach the commands that they fail.
  const ignore = (): undefined => {}
  const single = createClient({ url: url.href, socket: { reconnectStrategy } }).on('error', ignore)
  let client: Client = single
  // The client's own timeout does not cover a server that accepts and then says nothing.
  let isLate = false
  const deadline = setTimeout(() => {
    isLate = true
    disconnect(client)
  }, ANSWER_TIMEOUT_MS)
  try {
    await single.connect()
    // Unlike INFO, HELLO cannot be denied to a user.
    const greeting = await single.hello().catch(ignore)
    if (greeting?.mode === 'cluster') {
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

export function disconnect(client: Client): void {
  if (client.isOpen) client.destroy()
}

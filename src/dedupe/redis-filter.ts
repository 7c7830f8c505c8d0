import { createClient, createCluster } from '@redis/client'
import { Inbox, StoreFailedError } from '@softstate/core'
import { encodeNamespace, withDeadline } from '@softstate/core/internal'
import { type RedisConnection, redisStore } from '@softstate/core/redis'
import type { Cleanups } from '../runtime/cleanups.js'
import type { Filter, Limits } from './filter.js'
import { passThrough } from './inbox-pass.js'
import { KEYS_RECORD, recordingFirst, requireSameKeys } from './keys-record.js'

const ANSWER_DEADLINE = { timeoutMs: 5000, what: 'The answer' }

type Client = RedisConnection & {
  isOpen: boolean
  destroy(): void
  set(key: string, value: string, options: { condition: 'NX'; GET: true }): Promise<string | null>
}

export interface RedisPlace extends Pick<Limits, 'retentionMs'> {
  /** A single server, or any node of a cluster. */
  redis: string
  namespace: string
  /** Go on although the server may evict ids, whose repeats then pass. */
  acceptEviction?: boolean
}

export async function redisFilter(
  { redis, namespace, acceptEviction, retentionMs }: RedisPlace,
  keys: string[],
  cleanups: Cleanups,
  onLongWait: () => void,
): Promise<Filter> {
  const client = await connect(new URL(redis))
  cleanups.defer(() => disconnect(client))
  const store = redisStore(client, { namespace, acceptEviction })
  const inbox = await Inbox.open({ retentionMs, defaults: { retentionMs: Infinity }, store })
  cleanups.defer(() => inbox.close())
  const pass = passThrough(inbox, onLongWait)
  return { pass: recordingFirst(() => recordKeys(client, namespace, keys), pass) }
}

/** In one command, since other processes may be starting too. */
async function recordKeys(client: Client, namespace: string, keys: string[]): Promise<void> {
  const name = `softstate:${encodeNamespace(namespace)}:dedupe`
  const record = Buffer.from(KEYS_RECORD.encode({ keys })).toString()
  const earlier = await withDeadline(ANSWER_DEADLINE, () =>
    client.set(name, record, { condition: 'NX', GET: true }),
  ).catch((error) => Promise.reject(new StoreFailedError('Redis failed', error)))
  if (earlier === null) return
  const recorded = KEYS_RECORD.decode(Buffer.from(earlier), `The Redis key ${name}`)
  requireSameKeys(`The namespace ${namespace}`, recorded, keys)
}

/** It connects again after a drop, such as a server's idle timeout, but not at the start. */
async function connect(url: URL): Promise<Client> {
  let hasConnected = false
  const reconnectStrategy = (retries: number): number | false =>
    hasConnected && Math.min(50 * retries, 1000)
  // Errors also reach the commands that they fail.
  const ignore = (): undefined => {}
  const single = createClient({ url: url.href, socket: { reconnectStrategy } }).on('error', ignore)
  let client: Client = single
  async function greet(): Promise<void> {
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
  }
  // The client's own timeout does not cover a server that accepts and then says nothing.
  await withDeadline(ANSWER_DEADLINE, greet).catch((error) => {
    disconnect(client)
    const cause = error.name === 'TimeoutError' ? 'it does not answer' : error
    throw new StoreFailedError(`Cannot use Redis at ${url.host}`, cause)
  })
  hasConnected = true
  return client
}

function disconnect(client: Client): void {
  if (client.isOpen) client.destroy()
}

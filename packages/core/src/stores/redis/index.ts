import { LONGEST_TIMER_MS, requireCount, withDefaults } from '../../common/options.js'
import { encodeNamespace } from '../../inbox/namespace.js'
import type { SeenStore } from '../../inbox/seen-store.js'
import { linkTo, type RedisConnection } from './clients.js'
import { OpenRedisStore } from './open-store.js'
import { Pipeline } from './pipeline.js'
import { requireNoEviction, requireScripts } from './server-checks.js'

export type { RedisConnection }

export interface RedisStoreOptions {
  /** Consumers that share a namespace share one seen set. */
  namespace: string
  /** How long the ids of a consumer that died stay `'busy'`. Default: 30 seconds. */
  leaseMs?: number
  /** How long to wait for a server that does not answer. Default: 3 seconds. */
  timeoutMs?: number
  /** Opens on a server that evicts keys when it is full, and so may forget live ids. */
  acceptEviction?: boolean
}

const DEFAULTS = {
  namespace: undefined as string | undefined,
  leaseMs: 30_000,
  timeoutMs: 3000,
  acceptEviction: false,
}

/**
 * Keeps an Inbox's ids on Redis 7 or later, or on Valkey, where consumers on many machines share
 * them. `client` is a connected client or cluster of `@redis/client`, or one of `ioredis`, and
 * stays yours to close.
 *
 * @example
 * const client = await createClient({ url }).on('error', console.error).connect()
 * const inbox = await Inbox.open({ store: redisStore(client, { namespace: 'orders' }) })
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function redisStore(
  client: RedisConnection,
  options: RedisStoreOptions,
): SeenStore<undefined> {
  const { namespace, leaseMs, timeoutMs, acceptEviction } = withDefaults(DEFAULTS, { ...options })
  if (typeof acceptEviction !== 'boolean') throw new TypeError('acceptEviction must be a boolean')
  const encodedNamespace = encodeNamespace(namespace)
  requireCount('leaseMs', leaseMs, LONGEST_TIMER_MS)
  requireCount('timeoutMs', timeoutMs, LONGEST_TIMER_MS)
  const pipeline = new Pipeline(linkTo(client, timeoutMs), timeoutMs)
  return {
    name: 'Redis (redisStore)',
    namespace,
    async open(context) {
      await requireScripts(pipeline, encodedNamespace)
      if (!acceptEviction) await requireNoEviction(pipeline)
      const store = new OpenRedisStore(pipeline, encodedNamespace, leaseMs, context.defaults)
      await store.open(context.given)
      return store
    },
  }
}

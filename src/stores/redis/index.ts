import { checkNumber } from '../../dedup/config.js'
import type { SeenStore } from '../../dedup/seen-store.js'
import { encodeNamespace, refuseUnknownOptions } from '../options.js'
import { RedisLedger } from './ledger.js'
import { Pipeline, type RedisConnection } from './pipeline.js'

const LONGEST_TIMER_MS = 2 ** 31 - 1

export interface RedisStoreOptions {
  /** Consumers that share a namespace share one seen set. */
  namespace: string
  /** How long the ids of a consumer that died stay `'busy'`. Default: 30 seconds. */
  leaseMs?: number
  /** How long to wait for a server that does not answer. Default: 3 seconds. */
  timeoutMs?: number
}

/**
 * Keeps an Inbox's ids on Redis 7 or later, or on Valkey, where consumers on many machines share
 * them. `client` is a connected client or cluster of `@redis/client`, and stays yours to close.
 *
 * @example
 * const client = await createClient({ url }).on('error', console.error).connect()
 * const inbox = await Inbox.open({ store: redisStore(client, { namespace: 'orders' }) })
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function redisStore(client: RedisConnection, options: RedisStoreOptions): SeenStore {
  if (typeof client?.sendCommand !== 'function' || !('isReady' in client || 'masters' in client)) {
    throw new TypeError('client must come from createClient() or createCluster() of @redis/client')
  }
  const { namespace, leaseMs = 30_000, timeoutMs = 3000, ...unknown } = { ...options }
  refuseUnknownOptions(unknown)
  const encodedNamespace = encodeNamespace(namespace)
  checkDuration('leaseMs', leaseMs)
  checkDuration('timeoutMs', timeoutMs)
  return {
    async open({ seen }) {
      const ledger = new RedisLedger(
        new Pipeline(client, timeoutMs),
        encodedNamespace,
        leaseMs,
        seen,
      )
      await ledger.open()
      return ledger
    },
  }
}

function checkDuration(name: string, value: number): void {
  const isInRange = (ms: number): boolean =>
    Number.isInteger(ms) && ms >= 1 && ms <= LONGEST_TIMER_MS
  checkNumber(name, value, `a whole number from 1 to ${LONGEST_TIMER_MS}`, isInRange)
}

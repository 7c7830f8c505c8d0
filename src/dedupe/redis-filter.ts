import { Inbox, StoreFailedError } from '@softstate/core'
import { encodeNamespace, withDeadline } from '@softstate/core/internal'
import { redisStore } from '@softstate/core/redis'
import type { Cleanups } from '../runtime/cleanups.js'
import type { Filter, Limits } from './filter.js'
import { passThrough } from './inbox-pass.js'
import { KEYS_RECORD, recordingFirst, requireSameKeys } from './keys-record.js'
import { ANSWER_TIMEOUT_MS, type Client, connect, disconnect } from './redis-client.js'

export interface RedisPlace {
  /** A single server, or any node of a cluster. */
  url: string
  namespace: string
  /** Go on although the server may evict ids, whose repeats then pass. */
  acceptEviction?: boolean
}

export async function redisFilter(
  { url, namespace, acceptEviction }: RedisPlace,
  keys: string[],
  { retentionMs }: Limits,
  cleanups: Cleanups,
  onLongWait: () => void,
): Promise<Filter> {
  const client = await connect(new URL(url))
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
  const earlier = await withDeadline({ timeoutMs: ANSWER_TIMEOUT_MS, what: 'The answer' }, () =>
    client.set(name, record, { condition: 'NX', GET: true }),
  ).catch((error) => Promise.reject(new StoreFailedError('Redis failed', error)))
  if (earlier === null) return
  const recorded = KEYS_RECORD.decode(Buffer.from(earlier), `The Redis key ${name}`)
  requireSameKeys(`The namespace ${namespace}`, recorded, keys)
}

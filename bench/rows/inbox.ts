import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { LevelDatastore } from 'datastore-level'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { idsOf } from '../support/ids.js'
import { messageNumbers } from '../support/message-stream.js'

const WARM_UP_MESSAGES = 30_000
const TIMED_MESSAGES = 210_000
const IN_FLIGHT = 1000
const RETENTION_MS = 3_600_000

/** Takes the ids in order, and calls `handle` with the index of each new one. */
type Consume = (ids: string[], handle: (index: number) => void) => Promise<unknown>

async function measure(consume: Consume): Promise<Measurement> {
  const { numbers, isNew } = messageNumbers(WARM_UP_MESSAGES + TIMED_MESSAGES)
  const handlings = new Uint8Array(numbers.length)
  async function run(first: number, end: number): Promise<number> {
    const ids = idsOf('strings', numbers.subarray(first, end)) as string[]
    const startMs = performance.now()
    await consume(ids, (index) => handlings[first + index]++)
    return performance.now() - startMs
  }
  await run(0, WARM_UP_MESSAGES)
  const ms = await run(WARM_UP_MESSAGES, numbers.length)
  if (Buffer.compare(handlings, isNew) !== 0) throw new Error('The wrong messages were handled')
  return { metrics: { microsPerMessage: (1000 * ms) / TIMED_MESSAGES } }
}

function concurrently(receive: (id: string, handler: () => void) => Promise<unknown>): Consume {
  return (ids, handle) => {
    let next = 0
    async function work(): Promise<void> {
      while (next < ids.length) {
        const index = next++
        await receive(ids[index], () => handle(index))
      }
    }
    return Promise.all(Array.from({ length: IN_FLIGHT }, work))
  }
}

function inBatches(consume: Consume): Consume {
  return async (ids, handle) => {
    for (let first = 0; first < ids.length; first += IN_FLIGHT) {
      await consume(ids.slice(first, first + IN_FLIGHT), (index) => handle(first + index))
    }
  }
}

async function onLevel(
  run: (datastore: LevelDatastore) => Promise<Measurement>,
): Promise<Measurement> {
  const { openLevelDatastore } =
    await built<typeof import('../../src/stores/level/index.js')>('stores/level/index.js')
  const folder = await mkdtemp(join(tmpdir(), 'softstate-bench-'))
  const datastore = await openLevelDatastore(folder)
  try {
    return await run(datastore)
  } finally {
    await datastore.close()
    await rm(folder, { recursive: true })
  }
}

async function inboxOnLevel(datastore: LevelDatastore): Promise<Measurement> {
  const { Inbox } = await built()
  const { datastoreStore } = await built<typeof import('../../src/stores/datastore/index.js')>(
    'stores/datastore/index.js',
  )
  const inbox = await Inbox.open({ retentionMs: RETENTION_MS, store: datastoreStore(datastore) })
  return measure(concurrently((id, handler) => inbox.receive(id, handler))).finally(() =>
    inbox.close(),
  )
}

/** Straight on the LevelDB, which is faster than through the datastore's keys. */
function hasThenPut({ db }: LevelDatastore): Promise<Measurement> {
  const mark = Buffer.of(1)
  return measure(
    concurrently(async (id, handler) => {
      if (await db.has(id)) return
      handler()
      await db.put(id, mark)
    }),
  )
}

/** Without the timer that the client would otherwise keep for each command. */
async function emptyRedis(url: string) {
  const { createClient } = await import('@redis/client')
  const client = await createClient({ url, commandOptions: { timeout: 0 } }).connect()
  await client.flushAll()
  return client
}

async function inboxOnRedis(url: string): Promise<Measurement> {
  const { Inbox } = await built()
  const { redisStore } = await built<typeof import('../../src/stores/redis.js')>('stores/redis.js')
  const client = await emptyRedis(url)
  const store = redisStore(client, { namespace: 'bench' })
  const inbox = await Inbox.open({ retentionMs: RETENTION_MS, store })
  const consume: Consume = (ids, handle) =>
    inbox.receiveBatch(ids, (_, indexes) => indexes.forEach(handle))
  return measure(inBatches(consume)).finally(() => client.destroy())
}

/** As raw commands, which the client sends faster than its `set`. */
async function setNx(url: string): Promise<Measurement> {
  const client = await emptyRedis(url)
  const retention = `${RETENTION_MS}`
  const consume: Consume = async (ids, handle) => {
    const replies = await Promise.all(
      ids.map((id) => client.sendCommand(['SET', `seen:${id}`, '1', 'NX', 'PX', retention])),
    )
    for (let index = 0; index < ids.length; index++) if (replies[index] !== null) handle(index)
  }
  return measure(inBatches(consume)).finally(() => client.destroy())
}

const metric = 'microsPerMessage'

export const inboxLevelRow: Row = {
  name: 'inbox-level',
  contenders: { softstate: () => onLevel(inboxOnLevel), 'has-put': () => onLevel(hasThenPut) },
  figures: [
    reading('Inbox on LevelDB, 1,000 in flight: time a message', { metric, unit: 'µs' }),
    advantage('Inbox on LevelDB: speed against has then put', {
      metric,
      peer: 'has-put',
      atLeast: 5,
    }),
  ],
}

export const inboxRedisRow: Row<string> = {
  name: 'inbox-redis',
  async setUp() {
    const { startRedis } = await import('../../interop/support/redis.js')
    const server = await startRedis()
    return { context: server.url, tearDown: server.stop }
  },
  contenders: { softstate: inboxOnRedis, 'set-nx': setNx },
  figures: [
    reading('Inbox on Redis, batches of 1,000: time a message', { metric, unit: 'µs' }),
    advantage('Inbox on Redis: speed against SET NX PX, which has no lease', {
      metric,
      peer: 'set-nx',
      atLeast: 0.4,
    }),
  ],
}

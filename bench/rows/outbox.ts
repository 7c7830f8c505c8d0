// The Outbox on PostgreSQL, on its defaults and with commits synced. A send does nothing but count.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createRequire } from 'node:module'
import { setTimeout as sleep } from 'node:timers/promises'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { range } from '../support/ids.js'
import { openOutbox, openPool, type Pool } from '../support/sql-drivers.js'

const ADDED_AT_ONCE = 10_000
const LATENCY_SAMPLES = 40

interface Body {
  number: number
  event: string
}

interface Message {
  key: string | undefined
  body: Body
}

interface Queue {
  add(messages: Message[]): Promise<unknown>
  /** Starts anew, as a process would, and calls `send` for each message. */
  deliver(send: (body: Body) => void): Promise<unknown>
  /** Holds the messages that are not done. */
  table: string
}

async function softstate(url: string): Promise<Queue> {
  const outbox = await openOutbox<Body>(openPool(url))
  return {
    table: 'softstate_outbox',
    add: (messages) => outbox.add(messages),
    deliver: async (send) =>
      (await openOutbox<Body>(openPool(url))).deliver(({ body }) => send(body)),
  }
}

/** With the settings of its own page on performance. */
async function graphile(url: string, hasKeys: boolean): Promise<Queue> {
  const worker = createRequire(new URL('../../interop/', import.meta.url))('graphile-worker')
  const settings = {
    connectionString: url,
    concurrentJobs: 24,
    maxPoolSize: 25,
    // Its local queue would take several jobs of one named queue at once.
    localQueue: { size: hasKeys ? -1 : 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  }
  const options = { preset: { worker: settings }, logger: new worker.Logger(() => () => {}) }
  const utils = await worker.makeWorkerUtils(options)
  await utils.migrate()
  return {
    table: 'graphile_worker._private_jobs',
    add: (messages) =>
      utils.addJobs(
        messages.map(({ key, body }) => ({ identifier: 'send', payload: body, queueName: key })),
      ),
    deliver: (send) => worker.run({ ...options, taskList: { send } }),
  }
}

async function emptied(url: string): Promise<Pool> {
  const pool = openPool(url)
  await pool.query('DROP SCHEMA IF EXISTS public, graphile_worker CASCADE; CREATE SCHEMA public')
  return pool
}

/** Times from the sender's start until the table is empty. */
function drain(open: (url: string, hasKeys: boolean) => Promise<Queue>, count: number, keys = 0) {
  return async (url: string): Promise<Measurement> => {
    const pool = await emptied(url)
    const queue = await open(url, keys > 0)
    for (let first = 0; first < count; first += ADDED_AT_ONCE) {
      await queue.add(
        Array.from(range(first, Math.min(count - first, ADDED_AT_ONCE)), (number) => ({
          key: keys > 0 ? `order-${number % keys}` : undefined,
          body: { number, event: 'order.paid' },
        })),
      )
    }
    await pool.query('VACUUM ANALYZE')
    await pool.query('CHECKPOINT')
    const times = new Uint8Array(count)
    let sent = 0
    let onLast = (): void => {}
    const allSent = new Promise<void>((resolve) => {
      onLast = resolve
    })
    globalThis.gc?.()
    let heapBytes = 0
    let startMs = performance.now()
    await queue.deliver(({ number }) => {
      times[number]++
      if (++sent === count) onLast()
      if (sent !== 0.8 * count) return
      // The collection is left out of the time.
      startMs -= performance.now()
      globalThis.gc?.()
      heapBytes = process.memoryUsage().heapUsed
      startMs += performance.now()
    })
    await allSent
    while ((await pool.query(`SELECT FROM ${queue.table} LIMIT 1`)).rowCount > 0) await sleep(2)
    const ms = performance.now() - startMs
    if (times.some((each) => each !== 1)) throw new Error('A message was not sent exactly once')
    return { metrics: { microsPerMessage: (1000 * ms) / count, heapMegabytes: heapBytes / 1e6 } }
  }
}

/** From asking a writer in another process to add a message, until it is sent here. */
async function idleLatency(url: string): Promise<Measurement> {
  await emptied(url)
  const queue = await softstate(url)
  let onSend = (): void => {}
  await queue.deliver(() => onSend())
  const writer = fork(new URL('../support/outbox-writer.ts', import.meta.url), [url])
  await once(writer, 'message')
  const latencies: number[] = []
  for (const number of range(0, LATENCY_SAMPLES)) {
    await sleep(100 * Math.random())
    const sent = new Promise<void>((resolve) => {
      onSend = resolve
    })
    const startMs = performance.now()
    writer.send({ key: 'order', body: { number, event: 'order.paid' } })
    await sent
    latencies.push(performance.now() - startMs)
  }
  writer.disconnect()
  return { metrics: { medianMs: latencies.sort((a, b) => a - b)[LATENCY_SAMPLES / 2] } }
}

const servers = () => import('../../interop/support/postgres.js')

async function setUp() {
  const server = await (await servers()).startPostgres()
  return { context: server.url, tearDown: server.stop }
}

const metric = 'microsPerMessage'

const drainRow: Row<string> = {
  name: 'outbox-drain',
  setUp,
  contenders: { softstate: drain(softstate, 100_000), graphile: drain(graphile, 100_000) },
  figures: [
    reading('Outbox, draining 100,000: time a message', { metric, unit: 'µs' }),
    advantage('Outbox, draining 100,000: speed against graphile-worker, batching', {
      metric,
      peer: 'graphile',
      atLeast: 2,
    }),
  ],
}

const keysRow: Row<string> = {
  name: 'outbox-keys',
  setUp,
  contenders: { softstate: drain(softstate, 5000, 1000), graphile: drain(graphile, 5000, 1000) },
  figures: [
    advantage("Outbox, 5,000 over 1,000 keys: speed against graphile-worker's named queues", {
      metric,
      peer: 'graphile',
      atLeast: 10,
    }),
  ],
}

function backlogRow(name: string, label: string, keys: number): Row<string> {
  const growth = (what: string, of: string, atMost: number) => ({
    label: `Outbox, ${label}: ${what} at a backlog of 1,000,000, against 100,000`,
    unit: '×',
    atMost,
    value: ({ large, small }: Record<string, Record<string, number>>) => large[of] / small[of],
  })
  return {
    name,
    setUp,
    contenders: {
      small: drain(softstate, 100_000, keys),
      large: drain(softstate, 1_000_000, keys),
    },
    figures: [growth('time a message', metric, 1.3), growth('live heap', 'heapMegabytes', 1.3)],
  }
}

const latencyRow: Row<{ direct: string; pooled: string }> = {
  name: 'outbox-latency',
  async setUp() {
    const { startPgBouncer, startPostgres } = await servers()
    const server = await startPostgres()
    const bouncer = await startPgBouncer(server)
    return {
      context: { direct: server.url, pooled: bouncer.through(server.url) },
      tearDown: () => bouncer.stop().finally(server.stop),
    }
  },
  contenders: {
    direct: ({ direct }) => idleLatency(direct),
    pooled: ({ pooled }) => idleLatency(pooled),
  },
  figures: Object.entries({ direct: 'directly', pooled: 'through PgBouncer' }).map(([of, how]) =>
    reading(`Outbox, idle: median from another process's add to send, ${how}`, {
      metric: 'medianMs',
      of,
      unit: 'ms',
      atMost: 100,
    }),
  ),
}

export const outboxRows = [
  drainRow,
  keysRow,
  backlogRow('outbox-backlog', 'no keys', 0),
  backlogRow('outbox-keyed-backlog', '1,000 keys', 1000),
  latencyRow,
]

import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { seededRandom } from '../../test/support/random.js'
import { startNats } from './brokers.js'
import { type Audit, audit, bundleExample, paymentOf, requireHere } from './ledger.js'
import { startPostgres } from './postgres.js'

const CONSUMERS = 4
/** The producer keeps this many messages waiting, so that a kill finds its consumer at work. */
const BACKLOG = 300
const MAX_WORK_MS = 30
const RESENT_SHARE = 0.1
const PATIENCE_MS = 180_000

export interface LedgerKillsOptions {
  store: 'postgres' | 'sqlite'
  kills: number
  /** SQLite has no server, so there it is every process that has the file open, all at once. */
  databaseKills: number
  seed: number
  onKill?(kills: number): void
}

export interface LedgerKillsResult extends Audit {
  kills: number
  databaseKills: number
  payments: number
  /** Sent twice by the producer. */
  resent: number
  /** Deliveries of a payment that had been applied. Those past `resent` are the kills' doing. */
  duplicates: number
}

/** Runs examples/nats.mjs four times over, and kills each copy soon after its first message. */
export function runLedgerKills(options: LedgerKillsOptions): Promise<LedgerKillsResult> {
  return withCleanups(async (cleanups) => {
    const random = seededRandom(options.seed)
    const counts = { kills: 0, databaseKills: 0, payments: 0, resent: 0, duplicates: 0 }
    const { script, remove } = await bundleExample('nats')
    cleanups.defer(remove)
    const broker = await startNats()
    cleanups.defer(broker.stop)
    const postgres = options.store === 'postgres' ? await startPostgres() : undefined
    cleanups.defer(() => postgres?.stop())
    const folder = await mkdtemp(join(tmpdir(), 'softstate-ledger-'))
    cleanups.defer(() => rm(folder, { recursive: true }))
    const database = postgres?.url ?? join(folder, 'ledger.db')
    const connection = await requireHere('@nats-io/transport-node').connect({ servers: broker.url })
    cleanups.defer(() => connection.close())
    const manager = await requireHere('@nats-io/jetstream').jetstreamManager(connection, {
      timeout: PATIENCE_MS,
    })

    const running = new Set<Cli>()
    let isOver = false
    const stopAll = (signal: NodeJS.Signals) =>
      Promise.all([...running].map((each) => each.stop(signal)))
    cleanups.defer(() => {
      isOver = true
      return stopAll('SIGKILL')
    })
    // Reading certificates would be a third of each start.
    const env = { NODE_EXTRA_CA_CERTS: undefined }
    function start(): Cli {
      const consumer = new Cli([broker.url, database], { script, env, timeoutMs: PATIENCE_MS })
      running.add(consumer)
      void consumer.exited.then(({ stdout }) => {
        running.delete(consumer)
        counts.duplicates += stdout.filter((line) => line.endsWith(' duplicate')).length
      })
      return consumer
    }

    let databaseBack: Promise<unknown> = Promise.resolve()
    async function killDatabase(): Promise<void> {
      counts.databaseKills++
      if (postgres === undefined) await stopAll('SIGKILL')
      await postgres?.kill()
      await postgres?.restart()
    }

    async function killInTurn(): Promise<void> {
      for (let failedStarts = 0; counts.kills < options.kills && !isOver; ) {
        await databaseBack
        const consumer = start()
        try {
          await consumer.waitForStdout(/ (handled|duplicate)$/)
          failedStarts = 0
        } catch (error) {
          // It may have met the database's death.
          if (++failedStarts === 5) throw error
        }
        await sleep(random() * MAX_WORK_MS)
        const wasAtWork = failedStarts === 0 && running.has(consumer)
        const { code } = await consumer.stop('SIGKILL')
        if (!wasAtWork || code !== null || counts.kills === options.kills) continue
        options.onKill?.(counts.kills + 1)
        const period = Math.floor(options.kills / options.databaseKills)
        if (++counts.kills % period === period >> 1) databaseBack = databaseBack.then(killDatabase)
      }
    }

    async function produce(): Promise<void> {
      for (; counts.kills < options.kills && !isOver; await sleep(100)) {
        const { num_pending: waiting } = await manager.consumers.info('payments', 'ledger')
        const numbers: number[] = []
        while (waiting + numbers.length < BACKLOG) {
          const isResent = counts.payments > 0 && random() < RESENT_SHARE
          if (isResent) counts.resent++
          // A recent one, so that two consumers often have it at the same time.
          numbers.push(
            isResent
              ? Math.max(0, counts.payments - 1 - Math.floor(random() * 16))
              : counts.payments++,
          )
        }
        const stream = manager.jetstream()
        await Promise.all(
          numbers.map((number) => stream.publish('payments', JSON.stringify(paymentOf(number)))),
        )
      }
    }

    // The first start makes the stream and the tables.
    await start().waitForStdout('ready')
    await stopAll('SIGTERM')
    await Promise.all([produce(), ...Array.from({ length: CONSUMERS }, killInTurn)])
    await databaseBack

    await Promise.all(Array.from({ length: CONSUMERS }, () => start().waitForStdout('ready')))
    for (const giveUpMs = Date.now() + PATIENCE_MS; ; await sleep(200)) {
      const { num_pending, num_ack_pending } = await manager.consumers.info('payments', 'ledger')
      if (num_pending + num_ack_pending === 0) break
      if (Date.now() > giveUpMs) throw new Error('The consumers did not empty the stream')
    }
    await stopAll('SIGTERM')
    return { ...counts, ...(await audit(database, counts.payments)) }
  })
}

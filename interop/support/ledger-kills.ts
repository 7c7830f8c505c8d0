import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Outbox } from '../../src/index.js'
import { withCleanups } from '../../src/runtime/cleanups.js'
import { postgresStore } from '../../src/stores/postgres.js'
import { Cli } from '../../test/support/cli.js'
import { seededRandom } from '../../test/support/random.js'
import { startNats } from './brokers.js'
import {
  type Audit,
  audit,
  bundleExample,
  orderLine,
  requireHere,
  SERVICE,
  startOrders,
} from './ledger.js'
import { startPostgres } from './postgres.js'

const COPIES = 2
const ORDERS_A_START = 100
/** An order service is killed after up to so many orders were placed or sent. */
const MAX_ORDER_STEPS = 60
const MAX_WORK_MS = 40
const PATIENCE_MS = 180_000
/** In place of the recipe's 5 s. It also hands a slow consumer's message to a second one. */
const ACK_WAIT_NS = 300_000_000

export interface LedgerKillsOptions {
  /** The billing service's. The order service is on PostgreSQL. */
  store: 'postgres' | 'sqlite'
  /** Of each service, at least. */
  kills: number
  /** Of PostgreSQL, and as many of the broker. */
  serverKills: number
  seed: number
  onKill?(kills: number): void
}

export interface LedgerKillsResult extends Audit {
  orderKills: number
  billingKills: number
  databaseKills: number
  brokerKills: number
  /** Orders that were rolled back with an error, after their message was added. */
  refused: number
  /** Messages in the stream, past one for each order. */
  sentAgain: number
  /** Runs of the billing handler that did not commit. */
  interrupted: number
}

/** Runs the two example services over NATS, and kills each copy soon after it has begun to work. */
export function runLedgerKills(options: LedgerKillsOptions): Promise<LedgerKillsResult> {
  return withCleanups(async (cleanups) => {
    const random = seededRandom(options.seed)
    const kills = { orderKills: 0, billingKills: 0, databaseKills: 0, brokerKills: 0 }
    const lines = { refused: 0, billing: 0 }
    const [orders, billing] = [await bundleExample('orders'), await bundleExample('billing')]
    for (const { remove } of [orders, billing]) cleanups.defer(remove)
    const broker = await startNats()
    cleanups.defer(broker.stop)
    const postgres = await startPostgres()
    cleanups.defer(postgres.stop)
    const folder = await mkdtemp(join(tmpdir(), 'softstate-ledger-'))
    cleanups.defer(() => rm(folder, { recursive: true }))
    const ledger =
      options.store === 'postgres' ? await postgres.createDatabase() : join(folder, 'ledger.db')

    const running = new Set<Cli>()
    let isOver = false
    const stopAll = (signal: NodeJS.Signals) =>
      Promise.all([...running].map((each) => each.stop(signal)))
    cleanups.defer(() => {
      isOver = true
      return stopAll('SIGKILL')
    })
    function watched(service: Cli): Cli {
      running.add(service)
      void service.exited.then(({ stdout }) => {
        running.delete(service)
        lines.refused += stdout.filter((line) => line.includes('check constraint')).length
        lines.billing += stdout.filter((line) => line.endsWith(' billing')).length
      })
      return service
    }
    let nextOrder = 0
    function runOrders(count = ORDERS_A_START): Cli {
      const input = Array.from({ length: count }, () => orderLine(nextOrder++))
      return watched(startOrders(orders.script, [broker.url, postgres.url], input))
    }
    const runBilling = (): Cli =>
      watched(new Cli([broker.url, ledger], { ...SERVICE, script: billing.script }))

    const progress = (): number => Math.min(kills.orderKills, kills.billingKills)
    const goesOn = (): boolean => progress() < options.kills && !isOver
    let serversBack: Promise<unknown> = Promise.resolve()

    async function killInTurn(end: 'orderKills' | 'billingKills'): Promise<void> {
      // Billing needs orders to work on, so the order service goes on for as long as either must.
      const isNeeded = () => goesOn() && (end === 'orderKills' || kills[end] < options.kills)
      for (let failedStarts = 0; isNeeded(); ) {
        await serversBack
        if (!isNeeded()) return
        const service = end === 'orderKills' ? runOrders() : runBilling()
        const atWork = end === 'billingKills' ? / billing$/ : / (placed|sent)$/
        try {
          const steps = end === 'orderKills' ? random() * MAX_ORDER_STEPS : 0
          for (let step = 0; step <= steps; step++) await service.waitForStdout(atWork)
          failedStarts = 0
        } catch (error) {
          // It may have met the database's death.
          if (isNeeded() && ++failedStarts === 5) throw error
          await service.stop('SIGKILL')
          continue
        }
        await sleep(random() * MAX_WORK_MS)
        const before = progress()
        if ((await service.stop('SIGKILL')).code === null) kills[end]++
        if (progress() > before) options.onKill?.(progress())
        if (!goesOn()) await stopAll('SIGKILL')
      }
    }

    async function killServers(): Promise<void> {
      const period = options.kills / (2 * options.serverKills + 1)
      for (let turn = 1; turn <= 2 * options.serverKills && !isOver; turn++) {
        while (progress() < turn * period && !isOver) await sleep(20)
        // While a service is at work, and not only starting.
        await Promise.any([...running].map((each) => each.waitForStdout(/ (sent|billing)$/))).catch(
          () => {},
        )
        kills[turn % 2 ? 'databaseKills' : 'brokerKills']++
        serversBack = turn % 2 ? postgres.kill().then(postgres.restart) : broker.killAndRestart()
        await serversBack
      }
    }

    // The first starts make the stream, its consumers and the tables.
    await runBilling().waitForStdout('connected')
    await runOrders(0).waitForStdout('connected')
    await stopAll('SIGTERM')
    await withManager(broker.url, async ({ consumers }) => {
      for await (const { name } of consumers.list('orders')) {
        await consumers.update('orders', name, { ack_wait: ACK_WAIT_NS })
      }
    })
    const ends = Array.from({ length: COPIES }, () => ['orderKills', 'billingKills'] as const)
    await Promise.all([killServers(), ...ends.flat().map(killInTurn)])

    await Promise.all([runOrders(0), runBilling()].map((each) => each.waitForStdout('connected')))
    // What is still missing then is counted as lost.
    for (const giveUpMs = Date.now() + PATIENCE_MS; Date.now() < giveUpMs; await sleep(500)) {
      if (await isDrained(postgres.url, broker.url)) break
    }
    await stopAll('SIGTERM')
    const result = await audit(postgres.url, ledger)
    const { state } = await withManager(broker.url, ({ streams }) => streams.info('orders'))
    return {
      ...kills,
      ...result,
      refused: lines.refused,
      sentAgain: state.messages - result.orders,
      interrupted: lines.billing - result.orders,
    }
  })
}

/** Whether the Outbox has sent all, and the broker has had all of it acknowledged. */
async function isDrained(database: string, servers: string): Promise<boolean> {
  const pool = new (requireHere('pg').Pool)({ connectionString: database })
  const outbox = await Outbox.open({ store: postgresStore(pool, { namespace: 'orders' }) })
  const { pending } = await outbox.stats()
  await outbox.close()
  await pool.end()
  if (pending > 0) return false
  return withManager(servers, async ({ consumers }) => {
    for await (const { num_pending, num_ack_pending } of consumers.list('orders')) {
      if (num_pending + num_ack_pending > 0) return false
    }
    return true
  })
}

type Manager = ReturnType<typeof requireHere>

async function withManager<Result>(servers: string, work: (manager: Manager) => Result) {
  const connection = await requireHere('@nats-io/transport-node').connect({ servers })
  try {
    const { jetstreamManager } = requireHere('@nats-io/jetstream')
    return await work(await jetstreamManager(connection, { timeout: PATIENCE_MS }))
  } finally {
    await connection.close()
  }
}

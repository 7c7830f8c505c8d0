import { join } from 'node:path'
import { jetstreamManager } from '@nats-io/jetstream'
import { connect as connectNats } from '@nats-io/transport-node'
import { connect as connectAmqp } from 'amqplib'
import mqtt from 'mqtt'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startMosquitto, startNats, startRabbitMq } from './support/brokers.js'
import { ask, audit, bundleExample, paymentOf } from './support/ledger.js'
import { runLedgerKills } from './support/ledger-kills.js'
import { startPostgres } from './support/postgres.js'

const WHOLE = { appliedTwice: 0, lost: 0, wrongBalances: 0 }
const PATIENTLY = { timeout: 60_000, interval: 200 }

async function natsProducer(servers) {
  const connection = await connectNats({ servers })
  const manager = await jetstreamManager(connection)
  return {
    send: (body) => manager.jetstream().publish('payments', body),
    close: () => connection.close(),
  }
}

async function rabbitProducer(url) {
  const connection = await connectAmqp(url)
  const channel = await connection.createConfirmChannel()
  return {
    send(body) {
      channel.sendToQueue('payments', Buffer.from(body), { persistent: true })
      return channel.waitForConfirms()
    },
    refused: async () => (await channel.checkQueue('payments.refused')).messageCount,
    close: () => connection.close(),
  }
}

async function mqttProducer(url) {
  const client = await mqtt.connectAsync(url)
  return {
    send: (body) => client.publishAsync('payments', body, { qos: 1 }),
    close: () => client.endAsync(),
  }
}

let postgres = null
beforeAll(async () => {
  postgres = await startPostgres()
})
afterAll(() => postgres?.stop())

const onPostgres = () => postgres.createDatabase()
const onSqlite = () => join(temporaryFolder(), 'ledger.db')

test.each([
  ['nats', startNats, natsProducer, onSqlite],
  ['rabbitmq', startRabbitMq, rabbitProducer, onPostgres],
  ['mqtt', startMosquitto, mqttProducer, onPostgres],
])(
  'examples/%s.mjs acknowledges, retries and stops',
  async (name, startBroker, connect, makeDatabase) => {
    const [broker, database] = [await startBroker(), await makeDatabase()]
    onTestFinished(broker.stop)
    const { script, remove } = await bundleExample(name)
    onTestFinished(remove)
    async function start() {
      const consumer = new Cli([broker.url, database], { script })
      onTestFinished(() => consumer.stop('SIGKILL'))
      await consumer.waitForStdout('ready')
      return consumer
    }
    const first = await start()
    const producer = await connect(broker.url)
    onTestFinished(producer.close)
    const pay = (number) => producer.send(JSON.stringify(paymentOf(number)))
    const payAll = (from, count) =>
      Promise.all(Array.from({ length: count }, (_, at) => pay(from + at)))
    const breakLedger = () => ask(database, 'ALTER TABLE balances RENAME TO away')
    const mendLedger = () => ask(database, 'ALTER TABLE away RENAME TO balances')

    // A repeat, and a message that no retry can mend.
    await pay(0)
    await first.waitForStdout('payment-0 handled')
    await producer.send('{"id":')
    await pay(0)
    await first.waitForStdout('payment-0 duplicate')

    // A handler that fails after its first write.
    await breakLedger()
    await pay(1)
    await first.waitForStdout('payment-1 failed')
    await mendLedger()
    await first.waitForStdout('payment-1 handled')

    // A stop while a message is failing leaves it with the broker.
    await breakLedger()
    await pay(2)
    await first.waitForStdout('payment-2 failed')
    expect(await first.stop('SIGTERM')).toMatchObject({
      code: 0,
      stderr: [expect.stringContaining('no payment')],
    })
    await mendLedger()

    // A stop at work acknowledges all that was handled, so none of that comes again.
    await payAll(3, 300)
    const second = await start()
    await second.waitForStdout('handled')
    expect(await second.stop('SIGTERM')).toMatchObject({ code: 0, stderr: [] })
    const third = await start()
    await vi.waitFor(async () => expect(await audit(database, 303)).toEqual(WHOLE), PATIENTLY)
    expect([...second.stdout, ...third.stdout].filter((line) => /duplicate/.test(line))).toEqual([])

    // A kill at work.
    const sent = payAll(303, 300)
    await third.waitForStdout(/payment-[345][1-9]\d handled/)
    await third.stop('SIGKILL')
    await sent
    const fourth = await start()
    await vi.waitFor(async () => expect(await audit(database, 603)).toEqual(WHOLE), PATIENTLY)
    expect(await fourth.stop('SIGINT')).toMatchObject({ code: 0, stderr: [] })
    if (producer.refused) expect(await producer.refused()).toBe(1)
  },
)

test.each(['postgres', 'sqlite'])(
  'four consumers on %s apply each payment once, through kills',
  async (store) => {
    const result = await runLedgerKills({ store, kills: 16, databaseKills: 1, seed: 1 })
    expect(result).toMatchObject({ ...WHOLE, kills: 16, databaseKills: 1 })
    expect(result.duplicates).toBeGreaterThan(0)
  },
)

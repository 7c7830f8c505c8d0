import { join } from 'node:path'
import { jetstreamManager } from '@nats-io/jetstream'
import { connect as connectNats, nanos } from '@nats-io/transport-node'
import { connect as connectAmqp } from 'amqplib'
import mqtt from 'mqtt'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { Outbox } from '../src/index.js'
import { postgresStore } from '../src/stores/postgres.js'
import { Cli } from '../test/support/cli.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startMosquitto, startNats, startRabbitMq } from './support/brokers.js'
import {
  ask,
  audit,
  bundleExample,
  orderLine,
  SERVICE,
  startOrders,
  WHOLE,
} from './support/ledger.js'
import { runLedgerKills } from './support/ledger-kills.js'
import { startPostgres } from './support/postgres.js'
import { poolFor } from './support/postgres-ledger.js'

const PATIENTLY = { timeout: 90_000, interval: 300 }

async function sendOnNats(servers, bytes) {
  const connection = await connectNats({ servers })
  await (await jetstreamManager(connection)).jetstream().publish('orders.0', bytes)
  await connection.close()
}

async function sendOnRabbitMq(url, bytes) {
  const connection = await connectAmqp(url)
  const channel = await connection.createConfirmChannel()
  channel.sendToQueue('orders', bytes)
  await channel.waitForConfirms()
  await connection.close()
}

async function sendOnMqtt(url, bytes) {
  const client = await mqtt.connectAsync(url)
  await client.publishAsync('orders', bytes, { qos: 1 })
  await client.endAsync()
}

let [postgres, orders, billing] = [null, null, null]
beforeAll(async () => {
  postgres = await startPostgres()
  orders = await bundleExample('orders')
  billing = await bundleExample('billing')
})
afterAll(() => Promise.all([postgres?.stop(), orders?.remove(), billing?.remove()]))

/** The two services, with a database each. */
async function servicesOn(broker, { ledger } = {}) {
  onTestFinished(broker.stop)
  const database = await postgres.createDatabase()
  ledger ??= await postgres.createDatabase()
  let nextOrder = 0
  async function connected(service) {
    onTestFinished(() => service.stop('SIGKILL'))
    await service.waitForStdout('connected')
    return service
  }
  return {
    ledger,
    startBilling: () =>
      connected(new Cli([broker.url, ledger], { ...SERVICE, script: billing.script })),
    /** Resolves once all that were committed are with the broker. */
    async order(count) {
      const lines = Array.from({ length: count }, () => orderLine(nextOrder++))
      const service = await connected(startOrders(orders.script, [broker.url, database], lines))
      const ended = () => service.stdout.filter((line) => / sent$|not placed/.test(line))
      await vi.waitFor(() => expect(ended()).toHaveLength(count), PATIENTLY)
      expect(await service.stop('SIGTERM')).toMatchObject({ code: 0, stderr: [] })
    },
    expectBilled: (count) =>
      vi.waitFor(
        async () => expect(await audit(database, ledger)).toEqual({ ...WHOLE, orders: count }),
        PATIENTLY,
      ),
    breakLedger: () =>
      ask(ledger, 'ALTER TABLE balances ADD CONSTRAINT broken CHECK (false) NOT VALID'),
    mendLedger: () => ask(ledger, 'ALTER TABLE balances DROP CONSTRAINT broken'),
  }
}

async function deadLettersIn(ledger) {
  const pool = poolFor(ledger)
  const outbox = await Outbox.open({ store: postgresStore(pool, { namespace: 'billing-dead' }) })
  return outbox.list({ state: 'dead' }).finally(() => pool.end())
}

test.each([
  ['NATS', startNats, sendOnNats, 2],
  ['RabbitMQ', startRabbitMq, sendOnRabbitMq, 2],
  ['MQTT', startMosquitto, sendOnMqtt, 1],
])('over %s each order is billed once, in order', async (name, startBroker, send, copies) => {
  const broker = await startBroker()
  const { ledger, startBilling, order, expectBilled, breakLedger, mendLedger } =
    await servicesOn(broker)

  // Bytes that are no message, a body that is no order, and an order that is rolled back.
  const first = await startBilling()
  await send(broker.url, Buffer.from([0xff, 0, 0x7b]))
  await send(broker.url, Buffer.from('{"id":"odd","key":"k","body":5}'))
  await order(10)
  await expectBilled(9)
  await vi.waitFor(async () => expect(await deadLettersIn(ledger)).toHaveLength(2), PATIENTLY)
  expect((await deadLettersIn(ledger)).map(({ body }) => body)).toEqual(
    expect.arrayContaining([Buffer.of(0xff, 0, 0x7b), 5]),
  )

  // A handler that fails after its first write. A stop then leaves its message with the broker.
  await breakLedger()
  await order(90)
  await first.waitForStderr('"broken"')
  expect(await first.stop('SIGTERM')).toMatchObject({ code: 0 })

  // A kill while messages are held, with others of their keys behind them, and a second consumer.
  const second = await startBilling()
  await second.waitForStderr('"broken"')
  if (copies > 1) await startBilling()
  await order(30)
  await second.stop('SIGKILL')
  await mendLedger()
  const third = await startBilling()
  await order(70)
  await expectBilled(180)

  // Mosquitto, as it is set up here, forgets its sessions.
  if (name !== 'MQTT') {
    await broker.killAndRestart()
    await order(10)
    await expectBilled(189)
  }
  expect(await third.stop('SIGINT')).toMatchObject({ code: 0 })
  expect(await deadLettersIn(ledger)).toHaveLength(2)
})

test('NATS: the services start on a stream that has a max_age, and leave it so', async () => {
  const broker = await startNats()
  const connection = await connectNats({ servers: broker.url })
  const { streams } = await jetstreamManager(connection)
  await streams.add({ name: 'orders', subjects: ['orders.*'], max_age: nanos(3_600_000) })
  const services = await servicesOn(broker, { ledger: join(temporaryFolder(), 'ledger.db') })
  await services.startBilling()
  await services.order(5)
  await services.expectBilled(5)
  expect((await streams.info('orders')).config.max_age).toBe(nanos(3_600_000))
  await connection.close()
})

test('RabbitMQ: a message that fails past the deadline to acknowledge comes again', async () => {
  const broker = await startRabbitMq(['{consumer_timeout, 500}', '{channel_tick_interval, 200}'])
  const services = await servicesOn(broker)
  const consumer = await services.startBilling()
  await services.breakLedger()
  await services.order(9)
  for (let times = 0; times < 2; times++) await consumer.waitForStdout('connected')
  await services.mendLedger()
  await services.expectBilled(9)
  expect(await deadLettersIn(services.ledger)).toEqual([])
})

test('MQTT: the consumer stays connected while a message fails past the keep-alive', async () => {
  const services = await servicesOn(await startMosquitto())
  const consumer = await services.startBilling()
  await services.breakLedger()
  await services.order(2)
  // Seven pauses take over 12 s, and the client would give up on a ping after 7.5 s.
  for (let tries = 0; tries < 8; tries++) await consumer.waitForStderr('"broken"')
  const { stdout } = await consumer.stop('SIGTERM')
  expect(stdout.filter((line) => line === 'connected')).toHaveLength(1)
  await services.mendLedger()
  await services.startBilling()
  await services.expectBilled(2)
})

test.each(['postgres', 'sqlite'])(
  'with billing on %s, kills of both services and both servers lose and repeat nothing',
  async (store) => {
    const result = await runLedgerKills({ store, kills: 8, serverKills: 1, seed: 1 })
    expect(result).toMatchObject({ ...WHOLE, databaseKills: 1, brokerKills: 1 })
    expect(Math.min(result.orderKills, result.billingKills)).toBeGreaterThanOrEqual(8)
    expect(Math.min(result.orders, result.refused)).toBeGreaterThan(0)
  },
)

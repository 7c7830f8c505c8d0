// NATS JetStream. A key stays in one partition, and a partition has one unacknowledged message.
import { Readable } from 'node:stream'
import { crc32 } from 'node:zlib'
import { jetstreamManager } from '@nats-io/jetstream'
import { connect as connectNats, nanos } from '@nats-io/transport-node'
import { decode, encode } from './broker.mjs'

/** Change it only while the stream has nothing unacknowledged. */
const PARTITIONS = 16
const IN_ORDER = { ack_policy: 'explicit', max_ack_pending: 1, ack_wait: nanos(5000) }

export async function connect(servers, { consumer, onLost, atEnd }) {
  const connection = await connectNats({ servers, reconnect: false })
  connection.closed().then(onLost)
  atEnd(() => connection.drain().catch(() => connection.close()))
  const manager = await jetstreamManager(connection)
  const { streams, consumers } = manager
  const client = manager.jetstream()
  // What exists keeps its own settings, such as a `max_age`.
  await streams.info('orders').catch(() => streams.add({ name: 'orders', subjects: ['orders.*'] }))

  const messages = new Readable({ objectMode: true, read() {} })
  const callback = (got) => {
    const [ack, extend, handBack] = [() => got.ack(), () => got.working(), () => got.nak()]
    messages.push({ ...decode(got.data), ack, extend, handBack })
  }
  for (let part = 0; consumer && part < PARTITIONS; part++) {
    const name = `${consumer}-${part}`
    const config = { ...IN_ORDER, durable_name: name, filter_subject: `orders.${part}` }
    await consumers.info('orders', name).catch(() => consumers.add('orders', config))
    await (await client.consumers.get('orders', name)).consume({ callback })
  }
  const subjectOf = ({ id, key = id }) => `orders.${crc32(key) % PARTITIONS}`
  return { messages, publish: (message) => client.publish(subjectOf(message), encode(message)) }
}

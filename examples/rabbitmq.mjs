// RabbitMQ. One consumer at a time has the queue, and what it leaves goes back to the front.
import { Readable } from 'node:stream'
import { promisify } from 'node:util'
import { connect as connectAmqp } from 'amqplib'
import { decode, encode } from './broker.mjs'

const IN_ORDER = {
  'x-queue-type': 'quorum',
  'x-single-active-consumer': true,
  // RabbitMQ 4 would drop a message after 20 deliveries.
  'x-delivery-limit': 1_000_000_000,
}

export async function connect(url, { consumer, onLost, atEnd }) {
  const connection = (await connectAmqp(url, { noDelay: true })).on('error', onLost)
  atEnd(() => connection.close())
  const channel = (await connection.createConfirmChannel()).on('error', onLost).on('close', onLost)
  // That hands back all the rest at once. One by one, they could be overtaken.
  atEnd(() => channel.close())
  await channel.assertQueue('orders', { durable: true, arguments: IN_ORDER })

  const messages = new Readable({ objectMode: true, read() {} })
  if (consumer) {
    await channel.prefetch(256)
    await channel.consume('orders', (got) =>
      got ? messages.push({ ...decode(got.content), ack: () => channel.ack(got) }) : onLost(),
    )
  }
  const send = promisify(channel.sendToQueue.bind(channel))
  return { messages, publish: (message) => send('orders', encode(message), { persistent: true }) }
}

// MQTT. A session that is not clean keeps one client's messages, in order, while it is away.
import { Readable } from 'node:stream'
import mqtt from 'mqtt'
import { decode, encode } from './broker.mjs'

export async function connect(url, { consumer, onLost, atEnd }) {
  const session = { clientId: consumer, clean: !consumer }
  const client = mqtt.connect(url, { ...session, keepalive: 5, reconnectPeriod: 0 })
  const messages = new Readable({ objectMode: true, read() {} })
  // Until `done` the client reads nothing, not even the answer to a ping, and would hang up.
  const extend = () => {
    client.sendPing()
    client.reschedulePing(true)
  }
  // Not the 'message' event, which does not hold the acknowledgement back.
  client.handleMessage = ({ payload }, done) =>
    messages.push({ ...decode(payload), ack: () => done(), extend })
  // Forced, it fails the publishes in flight, and the Outbox tries them again.
  const close = () => client.endAsync(true)
  atEnd(close)
  await new Promise((resolve, reject) => {
    client.on('connect', resolve).on('error', reject)
    client.once('close', () => reject(new Error('The broker hung up')))
  })
  client.once('close', () => close().finally(onLost))
  // Not awaited: a kept session's messages come ahead of the answer.
  if (consumer) client.subscribe('orders', { qos: 1 }, (error) => error && onLost())
  const publish = (message) => client.publishAsync('orders', encode(message), { qos: 1 })
  return { messages, publish }
}

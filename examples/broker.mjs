// What the three recipes share: a message's form on the wire, and connecting again.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'

const RECIPES = {
  nats: () => import('./nats.mjs'),
  amqp: () => import('./rabbitmq.mjs'),
  mqtt: () => import('./mqtt.mjs'),
}

/** The id is the Outbox's. A broker's own tag or number differs when a message is sent again. */
export function encode({ id, key, body }) {
  const content =
    body instanceof Uint8Array ? { base64: Buffer.from(body).toString('base64') } : { body }
  return Buffer.from(JSON.stringify({ id, key, ...content }))
}

/** What is not a message gets no id, so `consume` keeps its bytes as a dead letter. */
export function decode(bytes) {
  try {
    const { id, key, body, base64 } = JSON.parse(new TextDecoder().decode(bytes))
    const content = typeof base64 === 'string' ? Buffer.from(base64, 'base64') : body
    if (typeof id === 'string') return { id, key, body: content }
  } catch {}
  return { body: bytes }
}

/**
 * Calls `work(broker, signal, ended)` for each connection, until SIGINT or SIGTERM. The signal fires,
 * and `ended` resolves, at those and when the connection is lost: a message can be acknowledged only
 * on the connection that brought it.
 */
export async function withBroker(url, work, { consumer } = {}) {
  const recipe = RECIPES[`${url}`.slice(0, 4)]
  if (!recipe) throw new Error(`The broker's URL must be nats://, amqp:// or mqtt://; got ${url}`)
  const { connect } = await recipe()
  let [isStopping, ending] = [false, undefined]
  for (const name of ['SIGINT', 'SIGTERM']) {
    process.once(name, () => {
      isStopping = true
      ending.abort()
    })
  }
  while (!isStopping) {
    const thisEnding = new AbortController()
    const ended = once(thisEnding.signal, 'abort')
    ending = thisEnding
    const closers = []
    try {
      const onLost = () => thisEnding.abort()
      const broker = await connect(url, { consumer, onLost, atEnd: (close) => closers.push(close) })
      console.log('connected')
      await work(broker, ending.signal, ended)
    } catch (error) {
      console.error(`No broker: ${error.message}`)
    }
    // Closing fails only for a connection that is gone already.
    for (const close of closers.reverse()) await close().catch(() => {})
    if (!isStopping) await sleep(1000)
  }
}

import type { GossipSub, Message, PublishResult } from '@libp2p/gossipsub'
import type { PeerId } from '@libp2p/interface'
import { sha256 } from '@noble/hashes/sha2.js'
import { Inbox } from '@softstate/core'
import { Callbacks, outwait, requireCount, requireFunction } from '@softstate/core/internal'

export interface InboxSubscriptionInit {
  /** A started gossipsub service. */
  pubsub: GossipSub
  /** The node's own id, by which its signed messages are known when they come back. */
  peerId: PeerId
  topic: string
  /**
   * With a store, it remembers across restarts. Give it a cap, since strangers choose the ids.
   * Several topics can share one. Default: one in memory, with a cap of 100,000.
   */
  inbox?: Inbox
  /** Called for each new message, in order of arrival and without waiting for the one before. */
  onMessage(message: Message): void | Promise<void>
  /** Called for a message that was not handled, or not stored. A later copy of it is handled. */
  onError(error: unknown, message: Message): void
  /** What makes two messages the same. Default: author and sequence number, or unsigned data. */
  messageId?: (message: Message) => string | Uint8Array
  /** Messages being handled at once. Default: 1,024. */
  maxPendingMessages?: number
  /** The data in those messages. Default: 64 MiB. */
  maxPendingBytes?: number
}

export interface InboxSubscription {
  /** Publishes on the topic, so that the echo is dropped even if it is unsigned. */
  publish(data: Uint8Array): Promise<PublishResult>
  /** Stops listening, and waits for running handlers. The inbox stays open. */
  close(): Promise<void>
}

/** Without a cap, a flood of ids would fill the Inbox and shut out every honest message. */
const DEFAULT_CAP = 100_000
const BUSY_PAUSE_MS = 100
const AWAITS_ITSELF = 'onMessage cannot await close(), which waits for it. Listening has stopped'

class SubscriptionClosedError extends Error {
  override name = 'SubscriptionClosedError'
}

class SubscriptionFullError extends Error {
  override name = 'SubscriptionFullError'
}

/**
 * Subscribes to a gossipsub topic, and passes on only what the inbox has not seen and this node did
 * not send. It filters after delivery, so forwarding and peer scores stay as they were.
 *
 * @example
 * const subscription = subscribeWithInbox({
 *   pubsub: node.services.pubsub,
 *   peerId: node.peerId,
 *   topic: 'orders',
 *   inbox,
 *   onMessage: (message) => ship(message.data),
 *   onError: (error) => console.error(error),
 * })
 * @throws {TypeError | RangeError} For a missing callback, or a limit out of range.
 */
export function subscribeWithInbox(init: InboxSubscriptionInit): InboxSubscription {
  const { pubsub, peerId, topic, onMessage, onError, messageId = defaultId } = init
  const { maxPendingMessages = 1024, maxPendingBytes = 64 * 2 ** 20 } = init
  requireCount('maxPendingMessages', maxPendingMessages)
  requireCount('maxPendingBytes', maxPendingBytes)
  for (const [name, callback] of Object.entries({ onMessage, onError, messageId })) {
    requireFunction(name, callback)
  }

  const opened = init.inbox ?? Inbox.open({ maxTrackedMessages: DEFAULT_CAP })
  const pending = new Set<Promise<unknown>>()
  const handlers = new Callbacks()
  let pendingBytes = 0
  let isClosed = false

  async function receive(message: Message): Promise<void> {
    // With no wait for a given Inbox, whose `close` then covers every message delivered so far.
    const inbox = init.inbox ?? (await opened)
    const id = storedId(topic, messageId(message))
    // The copy that is being handled may fail or die, and gossipsub would not deliver this again.
    while ((await inbox.receive(id, () => onMessage(message))) === 'busy') {
      if (isClosed) throw new SubscriptionClosedError('Closed while another copy was being handled')
      await new Promise((resolve) => setTimeout(resolve, BUSY_PAUSE_MS))
    }
  }

  function onDelivery({ detail: message }: CustomEvent<Message>): void {
    if (message.topic !== topic) return
    if (message.type === 'signed' && message.from.equals(peerId)) return
    const bytes = message.data.length
    // Gossipsub cannot be asked to wait, so the only way to stay bounded is to refuse.
    if (pending.size >= maxPendingMessages || pendingBytes + bytes > maxPendingBytes) {
      const load = `${pending.size} messages of ${pendingBytes} bytes are being handled`
      onError(new SubscriptionFullError(`Dropped a message of ${bytes} bytes: ${load}`), message)
      return
    }
    const work = handlers
      .follow(receive(message))
      .catch((error) => onError(error, message))
      .finally(() => {
        pending.delete(work)
        pendingBytes -= bytes
      })
    pending.add(work)
    pendingBytes += bytes
  }

  const isSubscribed = (): boolean => pubsub.getTopics().includes(topic)
  let ownsTopic = !isSubscribed()
  pubsub.subscribe(topic)
  pubsub.addEventListener('message', onDelivery)

  return {
    async publish(data) {
      if (pubsub.globalSignaturePolicy === 'StrictNoSign') {
        // Nothing in an unsigned message says who sent it, so the store must.
        const id = storedId(topic, messageId({ type: 'unsigned', topic, data }))
        await (await opened).markSent(id, { durable: true })
      }
      return pubsub.publish(topic, data)
    },
    async close() {
      isClosed = true
      pubsub.removeEventListener('message', onDelivery)
      if (ownsTopic && isSubscribed()) pubsub.unsubscribe(topic)
      ownsTopic = false
      await outwait(Promise.allSettled(pending), [handlers], AWAITS_ITSELF)
    },
  }
}

function defaultId(message: Message): string | Uint8Array {
  return message.type === 'signed' ? `${message.from}/${message.sequenceNumber}` : message.data
}

/** Users' stores hold these, so the recipe must never change. */
function storedId(topic: string, id: string | Uint8Array): Uint8Array {
  const isText = typeof id === 'string'
  if (!isText && !(id instanceof Uint8Array)) {
    throw new TypeError('messageId must return a string or a Uint8Array')
  }
  // JSON marks where the topic ends, and keeps apart strings that UTF-8 would merge.
  const label = new TextEncoder().encode(JSON.stringify(isText ? [topic, id] : [topic]))
  const hash = sha256.create().update(label)
  return (isText ? hash : hash.update(id)).digest()
}

// Messages as users give and get them, and as a store keeps them.
import { errorText } from '../common/failures.js'
import { requireInRange, requireObject } from '../common/options.js'
import { MAX_KEY_LENGTH } from '../keys/shape.js'
import { deadLetterBody, outgoingBody, readBody } from './bodies.js'
import { DEAD_LETTER_DELAY_MS, type NewMessage, type StoredMessage } from './outbox-store.js'
import type { OutboxMessage, OutgoingMessage } from './outbox-types.js'

const MOST_MESSAGES_AT_ONCE = 100_000
const MOST_BYTES_AT_ONCE = 128 * 2 ** 20
/** A hundred years. */
const LONGEST_DELAY_MS = 36_525 * 86_400_000
const MEMBERS = ['id', 'key', 'to', 'body', 'delayMs']

export function newMessages(given: readonly OutgoingMessage[]): NewMessage[] {
  if (given.length > MOST_MESSAGES_AT_ONCE) {
    throw new RangeError(`add takes at most ${MOST_MESSAGES_AT_ONCE} messages; got ${given.length}`)
  }
  let bytes = 0
  return Array.from(given, (each, index) => {
    const message = newMessage(each, `messages[${index}]`)
    bytes += sizeOf(message)
    if (bytes > MOST_BYTES_AT_ONCE) throw new RangeError('add takes at most 128 MiB at once')
    return message
  })
}

export function newDeadLetter(
  given: OutgoingMessage,
  attempts: number,
  error: unknown,
): NewMessage {
  const message = newMessage(given, 'message', deadLetterBody)
  return {
    ...message,
    attempts,
    lastError: errorText(error),
    isDead: true,
    delayMs: DEAD_LETTER_DELAY_MS,
  }
}

export function newMessage(
  given: OutgoingMessage,
  name: string,
  storedBody = outgoingBody,
): NewMessage {
  requireObject(name, given)
  const unknown = Object.keys(given).find((member) => !MEMBERS.includes(member))
  if (unknown !== undefined) {
    throw new TypeError(`${name}.${unknown} is unknown: a message has ${MEMBERS.join(', ')}`)
  }
  const { id = newId(), key, to, delayMs = 0 } = given
  requireName(`${name}.id`, id)
  if (key !== undefined) requireName(`${name}.key`, key)
  if (to !== undefined) requireName(`${name}.to`, to)
  if (delayMs !== 0) requireInRange(`${name}.delayMs`, delayMs, 0, LONGEST_DELAY_MS)
  const body = storedBody(given.body, `${name}.body`)
  return { id, key, to, body, delayMs, attempts: 0, lastError: undefined, isDead: false }
}

/** For an id, a key or a recipient. */
export function requireName(name: string, value: unknown): void {
  if (typeof value !== 'string') throw new TypeError(`${name} must be a string`)
  if (value === '' || value.length > MAX_KEY_LENGTH) {
    throw new RangeError(`${name} must have 1 to ${MAX_KEY_LENGTH} characters; got ${value.length}`)
  }
}

/** About how many bytes it has. */
export function sizeOf({ id, key = '', to = '', body }: NewMessage | StoredMessage): number {
  return id.length + key.length + to.length + body.length
}

/** Each call gives a body of its own, so that no try sees what another did to it. */
export function userMessage<Body>(stored: StoredMessage): OutboxMessage<Body> {
  const { id, key, to, attempts, lastError } = stored
  const body = readBody(stored.body) as OutboxMessage<Body>['body']
  return { id, key, to, body, attempts, lastError }
}

/**
 * A UUID of version 7, which starts with the time. Messages that are sent together then share a few
 * pages of the index of ids, however large the backlog.
 */
function newId(): string {
  const time = Date.now().toString(16).padStart(12, '0')
  return `${time.slice(0, 8)}-${time.slice(8)}-7${crypto.randomUUID().slice(15)}`
}

// Messages on their way to and from the server. What goes into a statement's text is numbers and
// hexadecimal digits, and never a user's own characters.
import type { Failure, NewMessage, StoredMessage } from '../../outbox/outbox-store.js'
import { encodeId } from '../sql/layout.js'

type Element = string | number | boolean | undefined

/** Of an id, a key or a recipient. */
export function hexName(name: string): string {
  return encodeId(name).toString('hex')
}

export function arrayOf(elements: Element[]): string {
  return `'{${elements.map((element) => (element === '' ? '""' : (element ?? 'NULL')))}}'`
}

/** The arguments of `softstate_outbox_add`, after the namespace. */
export function addArguments(messages: NewMessage[]): string {
  const keys = messages.map(({ key }) => key && hexName(key))
  const columns: Element[][] = [
    messages.map(({ id }) => hexName(id)),
    keys,
    messages.map(({ to }) => to && hexName(to)),
    messages.map(({ body }) => hexOf(body)),
    messages.map(({ body }) => typeof body !== 'string' || undefined),
    messages.map(({ delayMs }) => delayMs || undefined),
    messages.map(({ attempts }) => attempts || undefined),
    messages.map(({ lastError }) => lastError && hexOf(lastError)),
    messages.map(({ isDead }) => isDead || undefined),
    [...new Set(keys)].filter((key) => key !== undefined),
  ]
  return columns
    .map((each) => arrayOf(each.some((value) => value !== undefined) ? each : []))
    .join()
}

/** The arguments of `softstate_outbox_exchange` from `failed` to `delays_ms`. */
export function failureArguments(failed: Failure[]): string {
  return [
    failed.map(({ seq }) => seq),
    failed.map(({ attempts }) => attempts),
    failed.map(({ lastError }) => hexOf(lastError)),
    failed.map(({ delayMs }) => delayMs),
  ]
    .map(arrayOf)
    .join()
}

/**
 * From `PACKED_MESSAGE`s, end to end. Each is a count of columns, and then for each column its type,
 * its length or -1 for null, and its bytes. One value costs the driver far less than a row each.
 */
export function readMessages(hex: string | null): StoredMessage[] {
  const bytes = Buffer.from(hex ?? '', 'hex')
  let start = 0
  let end = 0
  const nextColumn = (): boolean => {
    const length = bytes.readInt32BE(end + 4)
    start = end + 8
    end = start + Math.max(0, length)
    return length >= 0
  }
  const nextName = (): string | undefined => {
    if (!nextColumn()) return undefined
    return bytes.toString(bytes[start] === UTF16_MARK ? 'utf16le' : 'utf8', start + 1, end)
  }
  const messages: StoredMessage[] = []
  while (end < bytes.length) {
    end += 4
    nextColumn()
    const seq = bytes.readDoubleBE(start)
    nextColumn()
    const attempts = bytes.readInt32BE(start)
    nextColumn()
    const isBytes = bytes[start] === 1
    const [id = '', key, to] = [nextName(), nextName(), nextName()]
    const lastError = nextColumn() ? bytes.toString('utf8', start, end) : undefined
    nextColumn()
    // A copy, so that one slow message does not keep its whole batch in memory.
    const body = isBytes
      ? new Uint8Array(bytes.subarray(start, end))
      : bytes.toString('utf8', start, end)
    messages.push({ seq, id, key, to, body, attempts, lastError })
  }
  return messages
}

/** The first byte of a name that `encodeId` could not give as UTF-8. */
const UTF16_MARK = 'u'.charCodeAt(0)

function hexOf(value: string | Uint8Array): string {
  return Buffer.from(value).toString('hex')
}

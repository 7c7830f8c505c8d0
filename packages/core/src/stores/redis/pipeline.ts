import { withDeadline } from '../../common/deadline.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import type { Link } from './clients.js'

/** So that the deadline measures the server, and not the size of a batch. */
const COMMANDS_PER_ROUND = 2048
/** A client keeps each command until it is answered, however long ago its caller gave up. */
const MOST_OVERDUE = 20_000
const KEYS_PER_SCAN = '1000'

/** Pipelines one command for each key, and fails promptly if the server is down or stalled. */
export class Pipeline {
  readonly #link: Link
  readonly #timeoutMs: number
  #overdue = 0

  constructor(link: Link, timeoutMs: number) {
    this.#link = link
    this.#timeoutMs = timeoutMs
  }

  async each(keys: string[], command: (key: string) => string[]): Promise<unknown[]> {
    const replies: unknown[] = []
    try {
      for (let first = 0; first < keys.length; first += COMMANDS_PER_ROUND) {
        if (!this.#link.isConnected()) throw new Error('the client is not connected')
        if (this.#overdue >= MOST_OVERDUE)
          throw new Error(`the server has yet to answer ${this.#overdue} earlier commands`)
        const round = keys.slice(first, first + COMMANDS_PER_ROUND)
        const sent = round.map((key) => this.#link.send(key, command(key)))
        try {
          replies.push(...(await this.#beforeDeadline(Promise.all(sent))))
        } catch (error) {
          this.#countUntilAnswered(sent)
          throw error
        }
      }
    } catch (error) {
      throw new StoreFailedError('Redis failed', error)
    }
    return replies
  }

  async one(command: string, key: string, ...args: string[]): Promise<unknown> {
    const [reply] = await this.each([key], () => [command, key, ...args])
    return reply
  }

  /** Runs a script once for each key. */
  evaluate(script: string, keys: string[], ...args: string[]): Promise<unknown[]> {
    return this.each(keys, (key) => ['EVAL', script, '1', key, ...args])
  }

  /** The string keys that match, from every master, a page at a time. A page may be empty. */
  async *scan(pattern: string): AsyncGenerator<string[]> {
    const options = ['MATCH', pattern, 'COUNT', KEYS_PER_SCAN, 'TYPE', 'string']
    for (const send of this.#link.masters()) {
      let cursor = '0'
      do {
        const [next, keys] = (await this.#beforeDeadline(send(['SCAN', cursor, ...options])).catch(
          (error) => Promise.reject(new StoreFailedError('Redis failed', error)),
        )) as [string, string[]]
        cursor = next
        yield keys
      } while (cursor !== '0')
    }
  }

  /** Each master's reply to a question, or undefined where it does not say. */
  askEveryServer(args: string[]): Promise<unknown[]> {
    const asked = this.#link.masters().map((send) => send(args))
    return Promise.all(asked.map((reply) => this.#beforeDeadline(reply).catch(() => undefined)))
  }

  #countUntilAnswered(sent: Promise<unknown>[]): void {
    const answered = (): number => this.#overdue--
    this.#overdue += sent.length
    for (const reply of sent) reply.then(answered, answered)
  }

  #beforeDeadline<Replies>(replies: Promise<Replies>): Promise<Replies> {
    const deadline = { timeoutMs: this.#timeoutMs, what: 'the reply', setTimer: afterReading }
    return withDeadline(deadline, () => replies)
  }
}

/** If this process was the one that stalled, the replies are waiting: let them be read first. */
function afterReading(callback: () => void, delayMs: number): () => void {
  let last: NodeJS.Immediate | undefined
  const timer = setTimeout(() => {
    last = setImmediate(callback)
  }, delayMs)
  return () => {
    clearTimeout(timer)
    clearImmediate(last)
  }
}

import { TransactionEndedError } from '../../inbox/store-errors.js'
import { endsTransaction } from '../sql/ends-transaction.js'
import { ENDED_BY_HANDLER, USED_TOO_LATE } from '../sql/transaction-errors.js'
import type { Connection, PostgresClient } from './connection.js'
import type { SettingRules } from './setters.js'

/** One statement that cannot end a transaction. Most handlers send no other, and need no guard. */
const PLAIN_STATEMENT = /^\s*(select|insert|update|delete|merge|with)\b[^;]*(;\s*)?$/i

/** The client as a handler sees it: good for one transaction, which it cannot end. */
export class LentClient<Client extends PostgresClient> {
  readonly view: Client
  /** Why the transaction must not commit. */
  misuse: Error | undefined
  /** Whether `openGuard` was sent. */
  isGuarded = false
  /** Whether a query failed, so that the transaction may have too. */
  hasFailed = false
  readonly #connection: Connection<Client>
  readonly #client: Client
  readonly #openGuard: string
  readonly #rules: SettingRules | undefined
  #mayHaveSet = false
  #isOver = false

  constructor(connection: Connection<Client>, openGuard: string, rules?: SettingRules) {
    const { client } = connection
    this.#connection = connection
    this.#openGuard = openGuard
    this.#rules = rules
    this.#client = client
    const query = (...args: unknown[]): unknown => this.#query(args)
    const end = (): never => {
      throw this.#isOver ? new TransactionEndedError(USED_TOO_LATE) : this.#misused()
    }
    this.view = new Proxy(client, {
      get(target, name) {
        if (name === 'query') return query
        return name === 'release' || name === 'end' ? end : Reflect.get(target, name)
      },
    })
  }

  /** Also true after a query with a callback or a cursor, whose end cannot be seen. */
  get mayBeRunning(): boolean {
    return this.#connection.runningQueries > 0
  }

  /** Whether it is in use, and has left the transaction as it found it, but for rows and locks. */
  get canHandOn(): boolean {
    const isSound = !this.misuse && !this.hasFailed && !this.mayBeRunning
    return isSound && !this.#isOver && !this.isGuarded && !this.#mayHaveSet
  }

  /** The connection will serve other messages, which a late query must not reach. */
  takeBack(): void {
    this.#isOver = true
  }

  #query(args: unknown[]): unknown {
    const config = typeof args[0] === 'string' ? { text: args[0] } : Object(args[0])
    const givesPromise = !config.submit && !config.callback && typeof args.at(-1) !== 'function'
    const text = config.text ?? ''
    const isPlain = PLAIN_STATEMENT.test(text)
    const refusal = this.#refusalOf(!isPlain && endsTransaction(text, 'postgres'))
    if (refusal && givesPromise) return Promise.reject(refusal)
    if (refusal) throw refusal
    if (!this.isGuarded && !isPlain) {
      this.isGuarded = true
      // The client sends queries in order. If this one fails, so does closing the guard.
      this.#client.query(this.#openGuard).catch(() => {})
    }
    if (this.#rules?.maySet(text)) this.#mayHaveSet = true
    const reply = Reflect.apply(this.#client.query, this.#client, args)
    this.#connection.runningQueries++
    this.#connection.idleChecks = 0
    if (givesPromise) {
      const ended = (): number => this.#connection.runningQueries--
      reply.then(ended, (error: Error) => {
        this.#connection.noteFailure(error)
        this.hasFailed = true
        ended()
      })
    }
    return reply
  }

  /** An ending is not sent, since what follows it would run outside any transaction. */
  #refusalOf(isEnding: boolean): Error | undefined {
    if (this.#isOver) return new TransactionEndedError(USED_TOO_LATE)
    const isOutside = this.#client.getTransactionStatus?.() === 'I'
    return isOutside || isEnding ? this.#misused() : this.misuse
  }

  #misused(): Error {
    this.misuse ??= new TransactionEndedError(ENDED_BY_HANDLER)
    return this.misuse
  }
}

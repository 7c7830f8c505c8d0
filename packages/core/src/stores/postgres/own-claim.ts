import type { MessageId } from '../../dedup/config.js'
import type { Claim, KeptResult } from '../../inbox/seen-store.js'
import {
  CommitRefusedError,
  StoreFailedError,
  TransactionEndedError,
} from '../../inbox/store-errors.js'
import { ENDED_BY_HANDLER } from '../sql/transaction-errors.js'
import { type Connection, connectionLost, type PostgresClient, sqlState } from './connection.js'
import type { Connections } from './connections.js'
import { LentClient } from './lent-client.js'
import type { SettingRules } from './setters.js'
import type { Answer, Statements } from './statements.js'

const SWALLOWED_ERROR =
  'The handler returned although one of its queries had failed, so it was rolled back. Avoid the error, as with ON CONFLICT, or go back to a savepoint after it'
const IN_FAILED_TRANSACTION = '25P02'
const NO_SUCH_CURSOR = '34000'
/** A lost connection or a server that is stopping, which may say so after it has committed. */
const MAY_FOLLOW_COMMIT = /^(08|57P|58|XX)/
/** A conflict, a shortage, a lock, a timeout or a standby. Any other refusal is of the writes. */
const MAY_PASS = /^(25|40|53|55|57)/

/** A claim in a transaction that the store began, on a connection that it borrowed. */
export class OwnClaim<Client extends PostgresClient> implements Claim<Client> {
  readonly verdicts: Answer['verdicts']
  readonly results: Answer['results']
  readonly transaction: Client
  readonly #connections: Connections<Client>
  readonly #connection: Connection<Client>
  readonly #lost: AbortController
  readonly #xid: string | undefined
  readonly #statements: Statements
  readonly #firstId: MessageId
  readonly #rules: SettingRules | undefined
  #lent: LentClient<Client>
  #eviction: Error | undefined

  constructor(
    connections: Connections<Client>,
    connection: Connection<Client>,
    statements: Statements,
    firstId: MessageId,
    answer: Answer,
    rules?: SettingRules,
  ) {
    this.verdicts = answer.verdicts
    this.results = answer.results
    this.#xid = answer.xid
    this.#connections = connections
    this.#connection = connection
    this.#lost = connection.lost
    this.#statements = statements
    this.#firstId = firstId
    this.#rules = rules
    this.#lent = new LentClient(connection, statements.openGuard, rules)
    this.transaction = this.#lent.view
    connection.idleChecks = 0
    connection.evict = (reason) => {
      this.#eviction = reason
      this.#lent.misuse = reason
      connection.destroy()
      this.#lost.abort(reason)
    }
  }

  get signal(): AbortSignal {
    return this.#lost.signal
  }

  handOn(): Client | undefined {
    if (!this.#lent.canHandOn) return undefined
    this.#lent.takeBack()
    this.#lent = new LentClient(this.#connection, this.#statements.openGuard, this.#rules)
    return this.#lent.view
  }

  async commit(result?: KeptResult): Promise<void> {
    this.#takeBack()
    const { misuse } = this.#lent
    if (misuse) {
      await this.release()
      throw misuse
    }
    const close = this.#lent.isGuarded ? `${this.#statements.closeGuard};` : ''
    const keep = result ? `${this.#statements.keep(this.#firstId, result).join(';')};` : ''
    // Otherwise COMMIT may roll back without an error, and the next claim's would seem the reason.
    const isSound = !this.#lent.hasFailed && !this.#lent.mayBeRunning
    const isCommitted = await this.#connections
      .commit(
        this.#connection,
        `${close}${keep}${this.#rules?.check ?? ''}COMMIT`,
        isSound ? this.#xid : undefined,
      )
      .catch((error) => {
        throw commitFailure(error.cause)
      })
    if (!isCommitted) throw new TransactionEndedError(SWALLOWED_ERROR)
  }

  /** The server is asked, since the handler may have gone back to a savepoint of its own. */
  hasFailed(): boolean | Promise<boolean> {
    if (!this.#lent.hasFailed && !this.#lent.mayBeRunning) return false
    return refusesQueries((text) => this.#connection.run(text))
  }

  failureBehind(error: unknown): Error | undefined {
    if (this.#eviction) return this.#eviction
    const { aborted, reason } = this.#lost.signal
    return aborted && error !== reason ? connectionLost(error) : undefined
  }

  async release(): Promise<void> {
    this.#takeBack()
    if (this.#eviction) return
    // A ROLLBACK would queue behind the query that hangs.
    if (this.#lent.mayBeRunning) return this.#connection.destroy()
    await this.#connections.rollBack(this.#connection)
  }

  #takeBack(): void {
    this.#lent.takeBack()
    this.#connection.evict = undefined
  }
}

export function refusesQueries(run: (text: string) => Promise<unknown>): Promise<boolean> {
  return run('SELECT').then(
    () => false,
    (error) => sqlState(error) === IN_FAILED_TRANSACTION,
  )
}

/** For an error of the statement that follows the handler. */
export function handlerFault(error: unknown): Error | undefined {
  const state = sqlState(error)
  if (state === NO_SUCH_CURSOR) return new TransactionEndedError(ENDED_BY_HANDLER)
  return state === IN_FAILED_TRANSACTION ? new TransactionEndedError(SWALLOWED_ERROR) : undefined
}

/** For the driver's error. */
export function commitFailure(error: unknown): Error {
  const state = sqlState(error)
  if (state === undefined || MAY_FOLLOW_COMMIT.test(state)) {
    return new StoreFailedError(
      'PostgreSQL did not confirm the commit, and a redelivery will show whether it happened',
      error,
    )
  }
  return (
    handlerFault(error) ??
    (MAY_PASS.test(state)
      ? new StoreFailedError('PostgreSQL refused the commit', error)
      : new CommitRefusedError(error))
  )
}

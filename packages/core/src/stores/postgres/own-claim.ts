import type { MessageId } from '../../dedup/config.js'
import type { Claim, KeptResult } from '../../inbox/seen-store.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import { ENDED_BY_HANDLER, TransactionEndedError } from '../sql/transaction-errors.js'
import { type Connection, type PostgresClient, sqlState } from './connections.js'
import { LentClient } from './lent-client.js'
import type { Answer, Statements } from './statements.js'

const SWALLOWED_ERROR =
  'The handler returned although one of its queries had failed, so it was rolled back'
const IN_FAILED_TRANSACTION = '25P02'
const NO_SUCH_CURSOR = '34000'
/** A lost connection or a server that is stopping, which may say so after it has committed. */
const MAY_FOLLOW_COMMIT = /^(08|57P|58|XX)/

/** A claim in a transaction that the store began, on a connection that it borrowed. */
export class OwnClaim<Client extends PostgresClient> implements Claim<Client> {
  readonly verdicts: Answer['verdicts']
  readonly results: Answer['results']
  readonly transaction: Client
  readonly #connection: Connection<Client>
  readonly #statements: Statements
  readonly #firstId: MessageId
  readonly #lent: LentClient<Client>

  constructor(
    connection: Connection<Client>,
    statements: Statements,
    firstId: MessageId,
    answer: Answer,
  ) {
    this.verdicts = answer.verdicts
    this.results = answer.results
    this.#connection = connection
    this.#statements = statements
    this.#firstId = firstId
    this.#lent = new LentClient(connection.client, statements.openGuard)
    this.transaction = this.#lent.view
  }

  get signal(): AbortSignal {
    return this.#connection.lost.signal
  }

  async commit(result?: KeptResult): Promise<void> {
    this.#lent.takeBack()
    const { misuse } = this.#lent
    if (misuse) {
      await this.release()
      throw misuse
    }
    const close = this.#lent.isGuarded ? `${this.#statements.closeGuard};` : ''
    const keep = result ? `${this.#statements.keep(this.#firstId, result)};` : ''
    const { command } = await this.#connection.run(`${close}${keep}COMMIT`).catch(async (error) => {
      if (sqlState(error)) await this.release()
      else this.#connection.destroy()
      throw commitFailure(error)
    })
    this.#connection.giveBack()
    // The COMMIT of a failed transaction gives no error, and says ROLLBACK.
    if (command !== 'COMMIT') throw new TransactionEndedError(SWALLOWED_ERROR)
  }

  async release(): Promise<void> {
    this.#lent.takeBack()
    // A ROLLBACK would queue behind the query that hangs.
    if (this.#lent.mayBeRunning) return this.#connection.destroy()
    await this.#connection.run('ROLLBACK').then(
      () => this.#connection.giveBack(),
      () => this.#connection.destroy(),
    )
  }
}

/** For an error of the statement that follows the handler. */
export function handlerFault(error: unknown): Error | undefined {
  const state = sqlState(error)
  if (state === NO_SUCH_CURSOR) return new TransactionEndedError(ENDED_BY_HANDLER)
  return state === IN_FAILED_TRANSACTION ? new TransactionEndedError(SWALLOWED_ERROR) : undefined
}

function commitFailure(error: Error): Error {
  const state = sqlState(error)
  const what =
    state === undefined || MAY_FOLLOW_COMMIT.test(state)
      ? 'PostgreSQL did not confirm the commit, and a redelivery will show whether it happened'
      : 'PostgreSQL refused the commit'
  return handlerFault(error) ?? new StoreFailedError(what, error.cause)
}

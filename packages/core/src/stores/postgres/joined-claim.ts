import type { CallerTransaction, JoinedClaim, KeptResult } from '../../inbox/seen-store.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import { sqlState } from './connection.js'
import { commitFailure, handlerFault, refusesQueries } from './own-claim.js'
import { type ClaimRow, readAnswer } from './statements.js'

const MISUSES: Record<string, string> = {
  '25P01': 'transaction must be one that has begun, and not a pool or an idle client',
  '42P03': 'A transaction takes one message at a time: await each before the next',
}

const FAIL = "SELECT 'The handler was given up at its deadline'::integer"

/**
 * Claims under a savepoint, so that a handler that throws leaves the rest of the caller's
 * transaction whole. The statements go one by one, since not every ORM can send several.
 */
export async function joinedClaim(
  transaction: CallerTransaction,
  claimStatement: string,
  keep: (result: KeptResult) => string[],
): Promise<JoinedClaim> {
  const run = async (text: string): Promise<{ rows: unknown[] }> => {
    try {
      return await transaction.query(text)
    } catch (error) {
      const misuse = MISUSES[sqlState(error) ?? '']
      throw misuse ? new TypeError(misuse) : new StoreFailedError('PostgreSQL failed', error)
    }
  }
  const leave = async (result?: KeptResult): Promise<void> => {
    for (const statement of result ? keep(result) : []) await run(statement)
    await run('RELEASE softstate')
    await run('CLOSE softstate_turn')
  }
  // If this fails, so has the caller's transaction, which can then commit nothing.
  const release = (): Promise<void> =>
    run('ROLLBACK TO softstate')
      .then(() => leave())
      .catch(() => {})

  // The cursor is never read. It cannot be declared outside a transaction, where the id would
  // commit alone, nor twice, when two messages' savepoints would undo each other's writes.
  await run('DECLARE softstate_turn CURSOR FOR SELECT')
  await run('SAVEPOINT softstate')
  try {
    const row = (await run(claimStatement))?.rows?.[0] as ClaimRow | undefined
    if (!row) throw new TypeError('transaction.query must resolve with { rows }')
    const answer = readAnswer(row)
    if (!answer.verdicts.includes('claimed')) await leave()
    const commit = (result?: KeptResult): Promise<void> =>
      leave(result).catch(async (error) => {
        await release()
        throw handlerFault(error) ?? error
      })
    const spoil = (): void =>
      void run('ROLLBACK TO softstate')
        .then(() => run(FAIL))
        .catch(() => {})
    const hasFailed = (): Promise<boolean> => refusesQueries(run)
    return { ...answer, commit, release, spoil, hasFailed, commitFailure }
  } catch (error) {
    await release()
    throw error
  }
}

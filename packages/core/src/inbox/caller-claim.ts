import type { CallerTransaction, Claim, JoinedClaim } from './seen-store.js'
import { StoreFailedError } from './store-errors.js'

/**
 * Begins a transaction, awaits `work` in it, and commits. If `work` rejects, it rolls back. `work`
 * takes what the handler is to get, and a way to send SQL there.
 */
export type Transact<Transaction> = (
  work: (transaction: Transaction, query: CallerTransaction['query']) => Promise<void>,
) => PromiseLike<unknown>

type Join = (transaction: CallerTransaction) => Promise<JoinedClaim>

/**
 * A claim in a transaction that `transact` begins, and ends when the claim does. `runningHandler`
 * gives the promise of a handler that has not ended.
 */
export function callerClaim<Transaction>(
  transact: Transact<Transaction>,
  join: Join,
  runningHandler: () => PromiseLike<unknown> | undefined,
): Promise<Claim<Transaction>> {
  return new Promise((resolve, reject) => {
    let hasBegun = false
    const work: Parameters<Transact<Transaction>>[0] = async (transaction, query) => {
      // An ORM may try again by itself, but the handler would not run for it.
      if (hasBegun) throw new StoreFailedError('The transaction failed', 'the ORM began it again')
      hasBegun = true
      const joined = await join({ query })
      const { verdicts, results } = joined
      if (!verdicts.includes('claimed')) {
        ended.then(() => resolve({ verdicts, results, commit() {}, release() {} }), reject)
        return
      }
      await new Promise<void>((commit, rollBack) => {
        const undo = (): void => rollBack(new Error('The request was rolled back'))
        resolve({
          verdicts,
          transaction,
          hasFailed: joined.hasFailed,
          async commit(result) {
            try {
              await joined.commit(result)
            } catch (error) {
              undo()
              await ended.catch(() => {})
              throw error
            }
            commit()
            await ended.catch((error) => {
              throw joined.commitFailure?.(error) ?? error
            })
          },
          async release() {
            const running = runningHandler()
            if (running) {
              // The ORM would give its connection to others while the handler still writes through it.
              joined.spoil?.()
              running.then(undo, undo)
              return
            }
            undo()
            await ended.catch(() => {})
          },
        })
      })
    }
    const ended = Promise.resolve().then(() => transact(work))
    ended.then(
      () => {
        if (!hasBegun) reject(new TypeError('transact must await the function that it is given'))
      },
      (error) => reject(hasBegun ? error : new StoreFailedError('No transaction began', error)),
    )
  })
}

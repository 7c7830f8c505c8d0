/** A handler ended its transaction, went on after it had failed, or used it when it was over. */
export class TransactionEndedError extends Error {
  override name = 'TransactionEndedError'
}

export const ENDED_BY_HANDLER =
  'The handler ended its own transaction: return to commit, and throw to roll back'
export const USED_TOO_LATE = "This message's transaction is over, and can no longer be used"

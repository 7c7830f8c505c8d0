// The messages of a TransactionEndedError.
export const ENDED_BY_HANDLER =
  'The handler ended its own transaction: return to commit, and throw to roll back'
export const USED_TOO_LATE = "This message's transaction is over, and can no longer be used"

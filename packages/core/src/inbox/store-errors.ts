/** A stored record or file fails its check. It is left as it is. */
export class StoreDamagedError extends Error {
  override name = 'StoreDamagedError'
}

/** A later version of softstate wrote the store. It is left as it is. */
export class StoreVersionError extends Error {
  override name = 'StoreVersionError'
}

/** Another process or Inbox holds the store. */
export class StoreInUseError extends Error {
  override name = 'StoreInUseError'
}

/** The server is set up so that it would lose ids or leases. */
export class StoreUnsafeError extends Error {
  override name = 'StoreUnsafeError'
}

/** The live ids take all the memory that they may. New ones are refused until some expire. */
export class InboxFullError extends Error {
  override name = 'InboxFullError'
}

/** The Inbox was used after `close`. */
export class InboxClosedError extends Error {
  override name = 'InboxClosedError'
}

/** A handler ended its transaction, went on after it had failed, or used it when it was over. */
export class TransactionEndedError extends Error {
  override name = 'TransactionEndedError'
}

/** `once` gave up waiting for another call that is still handling the id. */
export class IdBusyError extends Error {
  override name = 'IdBusyError'
}

/** `once` was given an id that was handled with another fingerprint. */
export class IdConflictError extends Error {
  override name = 'IdConflictError'
}

/** `once` has no result to give: it was too long or not JSON, or the id was handled another way. */
export class ResultNotKeptError extends Error {
  override name = 'ResultNotKeptError'
}

/** The database refused what the handler wrote, as for a deferred constraint. A retry is no remedy. */
export class CommitRefusedError extends Error {
  override name = 'CommitRefusedError'

  constructor(cause: unknown) {
    super(`The database refused the commit: ${reasonOf(cause)}`, { cause })
  }
}

/** The store could not be read or written: a full disk, say, or a server that is down. */
export class StoreFailedError extends Error {
  override name = 'StoreFailedError'

  constructor(what: string, cause: unknown) {
    super(`${what}: ${reasonOf(cause)}`, { cause })
  }
}

function reasonOf(cause: unknown): string {
  if (!(cause instanceof Error)) return String(cause)
  if (cause.message !== '') return cause.message
  // Node's error for a host with several addresses, such as `localhost`, has no message.
  return cause instanceof AggregateError ? cause.errors.map(reasonOf).join(', ') : cause.name
}

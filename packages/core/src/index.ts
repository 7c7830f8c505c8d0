export type { JsonForm } from './common/json.js'
export { type Backoff, PermanentError } from './common/retries.js'
export type { DeduplicatorConfig, MessageId, SeenId } from './dedup/config.js'
export {
  Deduplicator,
  type DeduplicatorOptions,
  type DeduplicatorStats,
} from './dedup/deduplicator.js'
export type { ConsumeOptions, SourceMessage } from './inbox/consume/options.js'
export { Inbox } from './inbox/inbox.js'
export type {
  CallReport,
  HandlerContext,
  InboxOptions,
  InboxOutcome,
  InboxStats,
  OnceOptions,
  ReceiveBatchOptions,
  ReceiveOptions,
} from './inbox/inbox-types.js'
export type {
  CallerTransaction,
  Claim,
  ClaimOptions,
  KeptResult,
  OpenStore,
  SeenStore,
  StoreContext,
  StoreSettings,
  Verdict,
} from './inbox/seen-store.js'
export type { InboxConfig, InboxSettings } from './inbox/settings.js'
export {
  CommitRefusedError,
  IdBusyError,
  IdConflictError,
  InboxClosedError,
  InboxFullError,
  ResultNotKeptError,
  StoreDamagedError,
  StoreFailedError,
  StoreInUseError,
  StoreUnsafeError,
  StoreVersionError,
  TransactionEndedError,
} from './inbox/store-errors.js'
export { OutboxFullError } from './outbox/memory-store.js'
export { Outbox, OutboxClosedError } from './outbox/outbox.js'
export type { OutboxStats, OutboxStore } from './outbox/outbox-store.js'
export type {
  AddOptions,
  DeliverOptions,
  ListOptions,
  OutboxMessage,
  OutboxOptions,
  OutboxPage,
  OutgoingMessage,
  Send,
  SendContext,
  Sender,
  SendReport,
  SynchronousAddOptions,
} from './outbox/outbox-types.js'
export type { RepublisherOptions } from './republish/options.js'
export type {
  Clock,
  ContentHash,
  Coverage,
  Cursor,
  Holdings,
  Network,
  ProgressStore,
  ProgressUpdate,
  ProviderRecord,
  SavedDueTime,
} from './republish/ports.js'
export type {
  AuditStatus,
  HashStatus,
  RepublisherEvent,
  RepublisherStatus,
} from './republish/reports.js'
export { Republisher } from './republish/republisher.js'
export { type JitterOptions, jitterTiming } from './schedule/jitter-timing.js'
export {
  type DrainOptions,
  RepublishScheduler,
  type RepublishSchedulerOptions,
} from './schedule/scheduler.js'
export { type SweepOptions, sweepTiming } from './schedule/sweep-timing.js'
export type { RepublishTiming, Timing } from './schedule/timing.js'

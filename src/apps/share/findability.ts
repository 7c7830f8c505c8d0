import type { ShareEvent, ShareStatus } from './types.js'

/** Findability rests on many parts, and on time passing, so it is read and not listened for. */
const CHECK_INTERVAL_MS = 1_000

/**
 * Says when a root becomes findable, and when audits begin to fail, until the abort. Returns the
 * function that checks at once.
 */
export function watchFindability(
  status: () => ShareStatus,
  { emit, signal }: { emit(event: ShareEvent): void; signal: AbortSignal },
): () => void {
  let told: string | undefined
  function check(): void {
    const { findable, folder, republisher } = status()
    const { audit } = republisher
    // A folder that comes back unchanged is news all the same.
    if (folder.root === undefined) told = undefined
    if (audit === undefined || folder.root === undefined || signal.aborted) return
    const isFailing = audit.verdict === 'missing' || audit.verdict === 'unanswered'
    const failure = isFailing ? `${audit.verdict} ${audit.repairAtMs === undefined}` : undefined
    const news = findable ? folder.root : failure
    const isNew = news !== told
    told = news
    if (isNew && isFailing) emit({ type: 'audit-failed', ...audit })
    else if (isNew && findable) {
      emit({ type: 'findable', root: folder.root, sampled: audit.sampled, found: audit.found })
    }
  }
  const timer = setInterval(check, CHECK_INTERVAL_MS).unref()
  signal.addEventListener('abort', () => clearInterval(timer))
  return check
}

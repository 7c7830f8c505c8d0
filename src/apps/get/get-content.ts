import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  LONGEST_TIMER_MS,
  refuseUnknown,
  requireChoice,
  requireInRange,
  withDeadline,
} from '@softstate/core/internal'
import { BITSWAP_PROTOCOL, MOST_STREAMS_PER_CONNECTION } from '../../content/bitswap/messages.js'
import { MODES } from '../../content/unixfs/modes.js'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { FolderCopy, type Synced } from '../../files/sync/folder-copy.js'
import { HolderSearch } from '../../files/sync/holder-search.js'
import { LatestVersion } from '../../files/sync/latest-version.js'
import {
  asMissing,
  describeHeldBack,
  describeMissing,
  type Missing,
  ProgressMeter,
} from '../../files/sync/progress.js'
import {
  namedHolders,
  planSource,
  type Source,
  type Version,
  versionOf,
} from '../../files/sync/source.js'
import type { NameRecord } from '../../net/names/record.js'
import { NameNotFoundError, resolveName } from '../../net/names/resolve.js'
import type { NameTarget } from '../../net/names/target.js'
import { watchName } from '../../net/names/watch.js'
import { type DhtNode, startNode } from '../../net/node/node.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { duration } from '../../runtime/words.js'
import type { GetEvent, GetOptions, GetResult } from './types.js'
import { type Outcome, openWorkFolder } from './work-folder.js'

const PROGRESS_MS = 200
const NAME_RETRY_MS = 1_000

/** No holder sent a wanted block within the timeout. */
export class MissingBlocksError extends Error {
  override name = 'MissingBlocksError'
  readonly missing: Missing

  constructor(message: string, missing: Missing) {
    super(message)
    this.missing = missing
  }
}

/**
 * Downloads a file or a folder from whoever holds it, and checks every block. It overwrites
 * nothing and announces nothing. After any interruption, the same call goes on where it was.
 *
 * @param target A CID, a name or a share's address, with an optional path.
 * @example
 * const { path, files } = await getContent('/ipns/k51…/docs', { dir: './docs', peers: [hub] })
 * @throws An error named `InvalidOptionsError`, `NameNotFoundError`, `MissingBlocksError` or
 * `BadContentError`; another if the folder cannot take the content. After an abort, the signal's reason.
 */
export async function getContent(target: string, options: GetOptions = {}): Promise<GetResult> {
  const { dir, modes = 'all', timeoutMs = 60_000, signal, onEvent, ...network } = options
  const { peers, public: isPublic, protocol, secret, ...unknown } = network
  refuseUnknown(unknown)
  requireShapes({ peers }, { public: isPublic })
  requireChoice('modes', modes, MODES)
  requireInRange('timeoutMs', timeoutMs, 1, Number.POSITIVE_INFINITY)
  if (dir === '') throw new InvalidOptionsError('The folder to write into needs a name')
  const source = planSource(target, network)

  const life = new Lifetime<GetEvent>(options)
  const result = await life.run(async () => {
    let outcome: Outcome = 'unfinished'
    const work = await openWorkFolder(dir ?? '.', source.id, life, () => outcome)
    const copy = new FolderCopy({ ...work, owner: source.owner?.toString(), modes, life })
    await copy.recover(life.signal)
    try {
      const settings = { ...options, timeoutMs, folder: work.folder }
      const got = await download(source, settings, copy, life)
      outcome = 'whole'
      return got
    } catch (error) {
      const isInterrupted = life.signal.aborted || error instanceof MissingBlocksError
      const isWorthKeeping = isInterrupted
        ? copy.holdings.size > 0
        : !copy.staging.isEmpty && !(error instanceof BadContentError)
      // The records of files that are in place tell them from the user's.
      if (!isWorthKeeping && !(await copy.hasFiles())) outcome = 'abandoned'
      throw error
    }
  })
  await life.stop()
  return result
}

async function download(
  source: Source,
  options: GetOptions & { timeoutMs: number; folder: string },
  copy: FolderCopy,
  life: Lifetime<GetEvent>,
): Promise<GetResult> {
  const { target, network, origin, owner } = source
  const { dir, folder, timeoutMs } = options
  const { signal, emit } = life
  const { fetcher } = copy
  const { node, membership } = await startNode(network, life, { origin, onShutOut: life.fail })
  await node.handle(
    BITSWAP_PROTOCOL,
    (stream, connection) => {
      if (fetcher.listen(stream, connection))
        stream.addEventListener('remoteCloseWrite', () => void stream.close().catch(() => {}))
      else stream.abort(new Error('This node serves nothing'))
    },
    { maxInboundStreams: MOST_STREAMS_PER_CONNECTION },
  )
  membership.join()
  const named = namedHolders(source, options)
  const search = new HolderSearch({ node, fetcher, named, owner, signal })
  life.spawn(() => search.run())

  const chase = new LatestVersion(copy, search)
  const offer = (record: Pick<NameRecord, 'root' | 'path'>): void =>
    chase.offer({ ...versionOf(source, record), isNested: dir === undefined })
  if (target.kind === 'cid') offer({ root: target.cid, path: [] })
  else {
    const record = await resolveInTime(node, target, timeoutMs, life)
    offer(record)
    life.spawn(() => watchName(node, target, { signal, after: record.sequence, onRecord: offer }))
  }

  const meter = new ProgressMeter(copy, fetcher)
  const giveUp = new AbortController()
  const timer = setInterval(() => {
    const progress = meter.sample()
    emit({ type: 'progress', ...progress })
    if (progress.stalledMs < timeoutMs || giveUp.signal.aborted) return
    const missing = meter.missing()
    const isCutOff = origin === undefined && !membership.status().joined
    const cause = isCutOff ? 'No DHT server was reached.' : search.problem
    const what = describeMissing(missing, source.id)
    const problem = `No provider sent a block for ${duration(timeoutMs)}. Missing: ${what}.`
    giveUp.abort(new MissingBlocksError(cause ? `${problem} ${cause}` : problem, missing))
  }, PROGRESS_MS)
  const stopped = AbortSignal.any([signal, giveUp.signal])
  let begun: Version | undefined
  const syncLatest = () =>
    chase.run(stopped, async (version, signal) => {
      if (version !== begun) emit({ type: 'fetching', root: `${version.root}` })
      begun = version
      search.lookFor(version.root)
      return { version, ...((await copy.sync(version, { signal })) as Synced) }
    })
  try {
    let held: { sinceMs: number; version: Version; count: number } | undefined
    for (;;) {
      const { version, files, bytes, isWrapped, heldBack } = await syncLatest()
      const root = `${version.root}`
      if (heldBack.size === 0) {
        const { blocks: fetchedBlocks, bytes: fetchedBytes } = fetcher.fetched
        const path = isWrapped ? join(folder, version.name) : folder
        return { root, path, files, bytes, fetchedBlocks, fetchedBytes }
      }
      const missing = asMissing(heldBack)
      if (held === undefined) emit({ type: 'held-back', root, missing })
      // Each version of a busy file brings a few blocks, so it never counts as a stall.
      const sinceMs = held && missing.count >= held.count ? held.sinceMs : performance.now()
      if (version !== held?.version && performance.now() - sinceMs >= timeoutMs)
        throw new MissingBlocksError(describeHeldBack(missing, source.id), missing)
      held = { sinceMs, version, count: missing.count }
    }
  } catch (error) {
    if (error === giveUp.signal.reason) await copy.salvage(signal)
    throw error
  } finally {
    clearInterval(timer)
  }
}

/** A share that has only just started may not have published its name yet. */
async function resolveInTime(
  node: DhtNode,
  target: NameTarget,
  timeoutMs: number,
  life: Lifetime<GetEvent>,
): Promise<NameRecord> {
  let problem: Error | undefined
  const limits = { timeoutMs: Math.min(timeoutMs, LONGEST_TIMER_MS), signal: life.signal }
  return withDeadline({ ...limits, what: 'The lookup' }, async (signal) => {
    for (;;) {
      try {
        return await resolveName(node, target, { signal })
      } catch (error) {
        if (!(error instanceof NameNotFoundError)) throw error
        if (problem === undefined) life.emit({ type: 'name-not-found', reason: error.message })
        problem = error
      }
      await sleep(NAME_RETRY_MS, undefined, { signal })
    }
  }).catch((error) => {
    if (error?.name !== 'TimeoutError' || life.signal.aborted) throw error
    throw problem ?? new NameNotFoundError(`The name was not found within ${duration(timeoutMs)}`)
  })
}

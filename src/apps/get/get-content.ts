import { join } from 'node:path'
import { requireChoice, requireInRange } from '@softstate/core/internal'
import { MODES } from '../../content/unixfs/modes.js'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { FolderCopy, type Synced } from '../../files/sync/folder-copy.js'
import { LatestVersion } from '../../files/sync/latest-version.js'
import { asMissing } from '../../files/sync/progress.js'
import { startReadingNode, type TimedSource } from '../../files/sync/reading-node.js'
import { planSource, type Version, versionOf } from '../../files/sync/source.js'
import { MissingBlocksError, TimeLimit } from '../../files/sync/time-limit.js'
import type { NameRecord } from '../../net/names/record.js'
import { nameWatcher } from '../../net/names/watch.js'
import { refuseAllButNetwork } from '../../net/node/network.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { Lifetime } from '../../runtime/lifetime.js'
import type { GetEvent, GetOptions, GetResult } from './types.js'
import { type Outcome, openWorkFolder } from './work-folder.js'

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
  refuseAllButNetwork(network)
  requireChoice('modes', modes, MODES)
  requireInRange('timeoutMs', timeoutMs, 1, Number.POSITIVE_INFINITY)
  if (dir === '') throw new InvalidOptionsError('The folder to write into needs a name')
  const source = { ...planSource(target, network), timeoutMs }

  const life = new Lifetime<GetEvent>(options)
  const result = await life.run(async () => {
    let outcome: Outcome = 'unfinished'
    const work = await openWorkFolder(dir ?? '.', source.id, life, () => outcome)
    const copy = new FolderCopy({ ...work, owner: source.owner?.toString(), modes, life })
    await copy.recover(life.signal)
    try {
      const got = await download(source, { ...work, isNested: dir === undefined }, copy, life)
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
  source: TimedSource,
  { folder, isNested }: { folder: string; isNested: boolean },
  copy: FolderCopy,
  life: Lifetime<GetEvent>,
): Promise<GetResult> {
  const { target } = source
  const { signal, emit } = life
  const { fetcher } = copy
  const reading = await startReadingNode(source, fetcher, life)
  const { node, search } = reading

  const chase = new LatestVersion(copy, search)
  const offer = (pointer: Parameters<typeof versionOf>[1]): void =>
    chase.offer({ ...versionOf(source, pointer), isNested })
  if (target.kind === 'cid') offer(target)
  else {
    const record = await reading.resolve(target)
    offer(record)
    const onRecord = (heard: NameRecord, isNews: boolean): void => {
      if (isNews && heard.sequence >= record.sequence) offer(heard)
    }
    life.spawn(nameWatcher(node, target, { signal, onRecord }).run)
  }

  const limit = new TimeLimit({ copy, reading, source, life })
  let begun: Version | undefined
  const syncLatest = () =>
    chase.run(limit.signal, async (version, signal) => {
      if (version !== begun) emit({ type: 'fetching', root: `${version.root}` })
      begun = version
      search.lookFor(version.root)
      return { version, ...((await copy.sync(version, { signal })) as Synced) }
    })
  async function syncWhole(): Promise<GetResult> {
    for (let isFirst = true; ; isFirst = false) {
      const { version, files, bytes, isWrapped, heldBack } = await syncLatest()
      const root = `${version.root}`
      if (heldBack.size === 0) {
        const { blocks: fetchedBlocks, bytes: fetchedBytes } = fetcher.fetched
        const path = isWrapped ? join(folder, version.name) : folder
        return { root, path, files, bytes, fetchedBlocks, fetchedBytes }
      }
      const missing = asMissing(heldBack)
      if (isFirst) emit({ type: 'held-back', root, missing })
      limit.noteHeldBack(version, missing)
    }
  }
  return limit.watch(syncWhole).catch(async (error) => {
    if (error === limit.signal.reason) await copy.salvage(signal)
    throw error
  })
}

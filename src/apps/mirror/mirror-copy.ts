import { join } from 'node:path'
import type { Datastore } from 'interface-datastore'
import { FolderCopy } from '../../files/sync/folder-copy.js'
import { holdCopyState } from '../../files/sync/records.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { ignoresOf, storedIgnoreList } from './ignore-list.js'
import { folderClaim, STAGING_NAME } from './own-folder.js'
import type { MirrorPlan } from './plan.js'
import { SetAside } from './set-aside.js'
import type { MirrorEvent } from './types.js'
import { VersionRuns } from './version-runs.js'

/** A mirror's folder with its state, which is all of a mirror but the network. */
export interface MirrorCopy {
  /** With the stored ignore list, if none was given. */
  plan: MirrorPlan
  store: Datastore
  copy: FolderCopy
  setAside: SetAside
  runs: VersionRuns
  /** Throws if the folder is not the mirror's any more. */
  claim(): Promise<void>
}

export async function openMirrorCopy(
  given: MirrorPlan,
  life: Pick<Lifetime<MirrorEvent>, 'signal' | 'emit' | 'defer' | 'fail'>,
  isOriginUp: (signal: AbortSignal) => Promise<boolean>,
): Promise<MirrorCopy> {
  const { folder, stateDir, modes, adopt, onVersion, onVersionId, staleAfterMs } = given
  const { emit, signal } = life
  const store = await holdCopyState(stateDir, life)
  const ignores = given.ignoreList ? given.ignores : ignoresOf(await storedIgnoreList(store))
  const plan = { ...given, ignores }
  const setAside = new SetAside(folder, stateDir, emit)
  const copy = new FolderCopy({
    folder,
    stagingPath: join(folder, STAGING_NAME),
    store,
    modes,
    ignores,
    isAdopting: adopt,
    life,
    owner: plan.owner?.toString(),
    setAside: setAside.shelve,
  })
  const setup = `${modes} ${onVersionId}`
  const runs = await VersionRuns.open({
    folder,
    store,
    onVersion,
    setup,
    staleAfterMs,
    signal,
    emit,
    isOriginUp,
    giveUp: plan.target.kind === 'cid' ? life.fail : undefined,
  })
  return { plan, store, copy, setAside, runs, claim: folderClaim(plan, store, copy.records) }
}

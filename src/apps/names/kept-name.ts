import { type Datastore, Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import { type Source, type Version, versionOf } from '../../files/sync/source.js'
import { type KeeperStatus, NameKeeper } from '../../net/names/keeper.js'
import { isNewer, type NameRecord, readNameRecord } from '../../net/names/record.js'
import { nameOf } from '../../net/names/target.js'
import { type NameLink, nameWatcher, type Teller } from '../../net/names/watch.js'
import type { DhtNode } from '../../net/node/node.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { isText, isTexts, parsesAs, shaped, VersionedJson } from '../../runtime/versioned-json.js'

/** `record` is the signed record, in base64. */
const SAVED = new VersionedJson({
  version: 1,
  parse: shaped({
    sequence: parsesAs(BigInt),
    root: parsesAs(CID.parse),
    path: isTexts,
    record: isText,
  }),
})

/** The name cannot be looked up for now. Once for each outage. */
export type KeptNameEvent = { type: 'name-not-found'; reason: string }

export interface SourceStatus {
  /** `/ipns/<name>` or `/ipfs/<cid>`, with the path. */
  source: string
  /** Undefined for a CID. */
  name: string | undefined
  /** How the name's record is kept, and how the next would be heard. */
  naming: (KeeperStatus & NameLink) | undefined
}

interface KeptNameInit {
  node: DhtNode
  source: Source
  store: Datastore
  life: Pick<Lifetime<KeptNameEvent>, 'signal' | 'emit' | 'spawn'>
  /** Never with an older version than before, in this run or an earlier one. */
  onVersion(version: Version): void
  /** For each record that is heard and is not an older one, before `onVersion`. */
  onHeard?(version: Version, from?: Teller): void
  /** That version is not acted on until its record can be saved, which is tried again. */
  onUnsaved(root: CID, error: unknown): void
}

interface KeptName {
  /** Takes up where the last run ended, so that the holder works with the origin down. */
  restore(): Promise<void>
  /** Takes a record that was found in another way. If it is news, `onVersion` follows. */
  offer(record: NameRecord): boolean
  /** Until the abort. */
  follow(): Promise<void>
  mayHearSoon(hasServers: boolean): boolean
  status(): SourceStatus
}

/**
 * Follows another node's name, and keeps its newest record on disk, and at the servers while it is
 * valid. A CID stands for a name with one version and no record.
 */
export function keptName(init: KeptNameInit): KeptName {
  const { node, source, store, life, onVersion, onHeard, onUnsaved } = init
  const { target } = source
  if (target.kind === 'cid') {
    return {
      restore: async () => onVersion(versionOf(source, target)),
      offer: () => false,
      follow: async () => {},
      mayHearSoon: () => false,
      status: () => ({ source: source.id, name: undefined, naming: undefined }),
    }
  }
  const name = nameOf(target.name)
  const { signal, emit } = life
  // One for each name ever held, so that coming back to a name cannot lead to an older version.
  const key = new Key(`/mirror/name/${name}`)
  let newest: NameRecord | undefined
  let leastSequence = 0n

  function onRecord(record: NameRecord, _isNews?: boolean, from?: Teller): void {
    if (record.sequence < (newest?.sequence ?? leastSequence)) return
    onHeard?.(versionOf(source, record), from)
    if (!isNewer(record, newest)) return
    newest = record
    keeper.keep(record)
    saving.wake()
  }

  const retry = new Backoff(1_000, 5_000)
  const onFailure = (error: unknown): void => onUnsaved((newest as NameRecord).root, error)
  // A record is saved before it is acted on, or a kill could make the holder forget what it has in place.
  const saving = new Loop({ signal, firstDelayMs: Infinity, retry, onFailure }, async () => {
    const { root, path, sequence, bytes } = newest as NameRecord
    const record = Buffer.from(bytes).toString('base64')
    await SAVED.put(store, key, { sequence: `${sequence}`, root: `${root}`, path, record })
    onVersion(versionOf(source, { root, path }))
    return Infinity
  })
  life.spawn(() => saving.done)
  const keeper = new NameKeeper(node, { signal, onNewer: (each) => watcher.hear(each, 'servers') })
  const onProblem = ({ message }: Error): void => emit({ type: 'name-not-found', reason: message })
  const watcher = nameWatcher(node, target, { signal, onRecord, onProblem })

  return {
    async restore() {
      const saved = await SAVED.get(store, key)
      if (saved === undefined) return
      leastSequence = BigInt(saved.sequence)
      onVersion(versionOf(source, { root: CID.parse(saved.root), path: saved.path }))
      const bytes = Buffer.from(saved.record, 'base64')
      // The record may have expired.
      newest = await readNameRecord(target.name, bytes).catch(() => undefined)
      if (newest) keeper.keep(newest)
    },
    offer(record) {
      onRecord(record)
      return newest === record
    },
    follow: watcher.run,
    mayHearSoon: watcher.mayHearSoon,
    status: () => ({
      source: source.id,
      name,
      naming: { ...keeper.status(), ...watcher.status() },
    }),
  }
}
